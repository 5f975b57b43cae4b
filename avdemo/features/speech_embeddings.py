"""The lip-sync model's embeddings of a clip's audio, on the grid of its mouth crops."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from avdemo.features.base import Arrays, ChunkSpec, FeatureExtractor, PreparedChunk
from avdemo.media import Clip
from avdemo.media.clip import FRAME_TOLERANCE
from avdemo.models.base import SAMPLE_RATE, Encoders
from avdemo.models.lip_sync import MOUTH_FRAME_RATE, SAMPLES_PER_FRAME, SPEECH_CONTEXT_FRAMES, LipSyncModel

CHUNK_FRAMES = 20 * MOUTH_FRAME_RATE
MIN_RMS = 1e-6  # -120 dBFS
DIGITAL_SILENCE_DBFS = -80.0


@dataclass(frozen=True)
class SpeechEmbeddings:
    frame_indices: np.ndarray  # (T,) consecutive; frame k is at k / MOUTH_FRAME_RATE on the source's clock
    embeddings: np.ndarray  # float16 (T, embedding_dim) unit vectors
    levels: np.ndarray  # (T,) dBFS

    @property
    def is_audible(self) -> np.ndarray:
        """(T,) False in digital silence, such as the padding of a delayed track."""
        return self.levels > DIGITAL_SILENCE_DBFS


@dataclass(frozen=True)
class SpeechEmbeddingExtractor(FeatureExtractor[SpeechEmbeddings]):
    """A chunk's identity is its frames, the frames that it reads, the audio and the model's weights."""

    model: LipSyncModel

    name = "speech-embeddings"
    version = 1
    encoder_roles = ()

    def plan_chunks(self, clip: Clip) -> list[ChunkSpec]:
        clip.require_audio()
        frames = get_frame_range(clip)
        chunks = []
        for grid_start in range(frames.start - frames.start % CHUNK_FRAMES, frames.stop, CHUNK_FRAMES):
            start = max(grid_start, frames.start)
            stop = min(grid_start + CHUNK_FRAMES, frames.stop)
            context_start = max(start - SPEECH_CONTEXT_FRAMES, frames.start)
            context_stop = min(stop + SPEECH_CONTEXT_FRAMES, frames.stop)
            identity = (start, stop, context_start, context_stop, clip.audio_id, self.model.digest)
            chunks.append(ChunkSpec(identity, np.array([start / MOUTH_FRAME_RATE])))
        return chunks

    def prepare_chunks(
        self, clip: Clip, chunks: Sequence[ChunkSpec], start_index: int, encoders: Encoders
    ) -> Iterator[PreparedChunk]:
        buffer_start = chunks[start_index].identity[2]
        end_seconds = get_frame_range(clip).stop / MOUTH_FRAME_RATE
        blocks = clip.sound_blocks(SAMPLE_RATE, buffer_start / MOUTH_FRAME_RATE, end_seconds)
        buffer = np.zeros(0, np.float32)
        for chunk in chunks[start_index:]:
            start, stop, context_start, context_stop = chunk.identity[:4]
            sample_count = (context_stop - context_start) * SAMPLES_PER_FRAME
            parts = [buffer[(context_start - buffer_start) * SAMPLES_PER_FRAME :]]
            while sum(map(len, parts)) < sample_count:
                parts.append(next(blocks))
            buffer = np.concatenate(parts)
            buffer_start = context_start
            frame_indices = np.arange(start, stop)
            yield PreparedChunk(
                [], partial(self._build_arrays, buffer[:sample_count], context_start, frame_indices)
            )

    def build_features(self, arrays: Arrays) -> SpeechEmbeddings:
        return SpeechEmbeddings(**arrays)

    def _build_arrays(self, samples: np.ndarray, first_frame: int, frame_indices: np.ndarray) -> Arrays:
        speech = embed_waveform(self.model, samples, first_frame)
        return {name: values[frame_indices - first_frame] for name, values in vars(speech).items()}


def embed_waveform(model: LipSyncModel, samples: np.ndarray, first_frame: int = 0) -> SpeechEmbeddings:
    """`samples` has SAMPLES_PER_FRAME values for each frame."""
    levels = compute_frame_levels(samples)
    return SpeechEmbeddings(
        frame_indices=first_frame + np.arange(len(levels)),
        embeddings=model.embed_speech(samples).astype(np.float16),
        levels=levels,
    )


def compute_frame_levels(samples: np.ndarray) -> np.ndarray:
    """Return the dBFS of each SAMPLES_PER_FRAME samples."""
    return 20 * np.log10(samples.reshape(-1, SAMPLES_PER_FRAME).std(1).clip(MIN_RMS))


def get_frame_range(clip: Clip) -> range:
    """Return each k for which k / MOUTH_FRAME_RATE is within the clip's span. There is at least one."""
    start, stop = (math.ceil(time * MOUTH_FRAME_RATE - FRAME_TOLERANCE) for time in (clip.start, clip.end))
    return range(start, max(stop, start + 1))
