"""The lip-sync model: two towers that embed mouth crops and speech, one unit vector for each video frame.

The dot product of a mouth embedding and a speech embedding is highest when they are simultaneous, so the
score of any lag needs no further forward pass. Both towers are convolutional with a short receptive field,
so a clip can be embedded in chunks that overlap by CONTEXT_FRAMES.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from avdemo.models.base import SAMPLE_RATE
from avdemo.models.pretrained import ModelConfig, PretrainedModel
from avdemo.models.spectrogram import HOP_LENGTH, compute_power_spectrogram, get_mel_filters

MOUTH_FRAME_RATE = 25
MOUTH_CROP_SIZE = 48
MOUTH_INPUT_SIZE = 40  # the centre of a crop; the margin is for augmentation
MEL_BAND_COUNT = 40
SAMPLES_PER_FRAME = SAMPLE_RATE // MOUTH_FRAME_RATE
MEL_STEPS_PER_FRAME = SAMPLES_PER_FRAME // HOP_LENGTH
MIN_MEL_POWER = 1e-8
LEVEL_RADIUS_FRAMES = 12  # log-mel input is relative to its mean over this many frames on each side
DYNAMIC_RANGE = 11.5  # 50 dB in nats, below the local mean power
TEMPORAL_BLOCK_COUNT = 3
CONTEXT_FRAMES = TEMPORAL_BLOCK_COUNT + 1  # a mouth embedding depends on this many frames on each side
SPEECH_CONTEXT_FRAMES = 2 * LEVEL_RADIUS_FRAMES + 8
INFERENCE_BATCH_FRAMES = 250


@dataclass(frozen=True, kw_only=True)
class LipSyncConfig(ModelConfig):
    mouth_channels: int = 16  # of the first convolution
    hidden_dim: int = 96
    frame_log_ratio_scale: float = 1.1  # the log likelihood ratio of one frame, for each unit of cosine
    embedding_dim: int = 64
    speaking_cosine: float = 0.23  # above which a frame is evidence that the face is the active speaker
    speaking_margin: float = 0.12  # by which it must also exceed the cosine of unaligned frames
    speaking_logit_scale: float = 1.1  # that evidence in nats, for each unit of cosine


class LipSyncModel(PretrainedModel[LipSyncConfig]):
    model_type = "lip-sync"
    config_type = LipSyncConfig

    def __init__(self, config: LipSyncConfig) -> None:
        super().__init__(config)
        self.mouth_tower = MouthTower(config)
        self.speech_tower = SpeechTower(config)

    @torch.inference_mode()
    def embed_mouths(self, crops: np.ndarray) -> np.ndarray:
        """Return float32 (T, embedding_dim) for uint8 (T, MOUTH_CROP_SIZE, MOUTH_CROP_SIZE) of one face."""
        margin = (MOUTH_CROP_SIZE - MOUTH_INPUT_SIZE) // 2
        embeddings = np.empty((len(crops), self.config.embedding_dim), np.float32)
        for start in range(0, len(crops), INFERENCE_BATCH_FRAMES):
            end = min(start + INFERENCE_BATCH_FRAMES, len(crops))
            context_start = max(0, start - CONTEXT_FRAMES)
            pixels = crops[context_start : end + CONTEXT_FRAMES, margin:-margin, margin:-margin]
            output = self.mouth_tower(torch.from_numpy(pixels.astype(np.float32))[None])[0]
            embeddings[start:end] = output[start - context_start : end - context_start].numpy()
        return embeddings

    @torch.inference_mode()
    def embed_speech(self, samples: np.ndarray) -> np.ndarray:
        """Return float32 (T, embedding_dim) for T * SAMPLES_PER_FRAME mono samples at SAMPLE_RATE.

        Row k pairs with the mouth crop that is displayed at sample k * SAMPLES_PER_FRAME.
        """
        return self.speech_tower(compute_log_mel(samples)[None])[0].numpy()


def compute_log_mel(samples: np.ndarray) -> torch.Tensor:
    """Return (MEL_BAND_COUNT, steps) natural logarithms of power, with a step every HOP_LENGTH samples."""
    power = get_mel_filters(MEL_BAND_COUNT) @ compute_power_spectrogram(torch.from_numpy(samples))
    return power.clamp_min(MIN_MEL_POWER).log()


class MouthTower(nn.Module):
    def __init__(self, config: LipSyncConfig) -> None:
        super().__init__()
        channels = config.mouth_channels
        self.frame_encoder = nn.Sequential(
            _build_conv_block(3, channels, kernel_size=7, stride=4),
            _build_conv_block(channels, 2 * channels, stride=2),
            _build_conv_block(2 * channels, 2 * channels),
            _build_conv_block(2 * channels, 3 * channels, stride=2),
            nn.Flatten(),
            nn.Linear(3 * channels * 3 * 3, config.hidden_dim),
        )
        self.temporal_encoder = TemporalEncoder(config)

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        """Map (B, T, MOUTH_INPUT_SIZE, MOUTH_INPUT_SIZE) luma in 0 to 255 to (B, T, embedding_dim)."""
        deviation, mean = torch.std_mean(pixels, dim=(2, 3), keepdim=True)
        frames = (pixels - mean) / (deviation + 4)
        differences = 3 * functional.pad(frames.diff(dim=1), (0, 0, 0, 0, 1, 1))
        inputs = torch.stack([frames, differences[:, :-1], differences[:, 1:]], dim=-1)
        features = self.frame_encoder(inputs.flatten(0, 1).permute(0, 3, 1, 2))
        return self.temporal_encoder(features.unflatten(0, pixels.shape[:2]).transpose(1, 2))


class SpeechTower(nn.Module):
    def __init__(self, config: LipSyncConfig) -> None:
        super().__init__()
        width = config.hidden_dim
        self.spectrum_encoder = nn.Sequential(
            nn.Conv1d(2 * MEL_BAND_COUNT, width, 3, stride=2, padding=1, bias=False),
            nn.BatchNorm1d(width),
            nn.ReLU(),
            nn.Conv1d(width, width, 5, stride=2, padding=2),
        )
        self.temporal_encoder = TemporalEncoder(config)

    def forward(self, log_mel: torch.Tensor) -> torch.Tensor:
        """Map (B, MEL_BAND_COUNT, T * MEL_STEPS_PER_FRAME) to (B, T, embedding_dim), invariantly to gain."""
        level = _compute_local_mean(log_mel.exp().mean(1, keepdim=True)).log()
        relative = torch.logaddexp(log_mel - level, log_mel.new_tensor(-DYNAMIC_RANGE))
        inputs = torch.cat([relative / 4 + 1, (relative - _compute_local_mean(relative)) / 2], dim=1)
        return self.temporal_encoder(self.spectrum_encoder(inputs))


class TemporalEncoder(nn.Module):
    """Residual convolutions over time, and the projection to unit vectors."""

    def __init__(self, config: LipSyncConfig) -> None:
        super().__init__()
        width = config.hidden_dim
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm1d(width),
                nn.ReLU(),
                nn.Conv1d(width, width, 3, padding=1),
                nn.ReLU(),
                nn.Conv1d(width, width, 1),
            )
            for _ in range(TEMPORAL_BLOCK_COUNT)
        )
        self.projection = nn.Sequential(nn.BatchNorm1d(width), nn.Conv1d(width, config.embedding_dim, 1))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        """Map (B, hidden_dim, T) to (B, T, embedding_dim)."""
        for block in self.blocks:
            features = features + block(features)
        return functional.normalize(self.projection(features).float(), dim=1).transpose(1, 2)


def _build_conv_block(
    input_channels: int, output_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(input_channels, output_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(output_channels),
        nn.ReLU(inplace=True),
    )


def _compute_local_mean(values: torch.Tensor) -> torch.Tensor:
    radius = LEVEL_RADIUS_FRAMES * MEL_STEPS_PER_FRAME
    return functional.avg_pool1d(values, 2 * radius + 1, 1, radius, count_include_pad=False)
