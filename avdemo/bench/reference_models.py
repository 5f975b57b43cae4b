"""The published networks' shapes with random float32 weights, which take as long as the trained ones.

Each function returns the seconds that its network would need for a clip, without decoding.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import cv2
import numpy as np
import torch
from torch import nn

from avdemo.bench.measurement import measure_seconds
from avdemo.media import Clip

TIMED_STEP_COUNT = 40  # frames or tokens
TIMED_BATCH_COUNT = 3
IMAGE_SHAPE = (3, 224, 224)
FLOW_SHAPE = (2, 224, 224)
HEAR_THE_FLOW_SPECTROGRAM_SHAPE = (1, 257, 276)
AVC_SPECTROGRAM_SHAPE = (1, 257, 200)
MOMENT_DETR_FRAME_COUNT = 75
MOMENT_DETR_SECONDS = 150
IM2WAV_TOKENS_PER_SECOND = 500 + 2000  # of the Low and the Up prior
CTEN_SEGMENT_COUNT = 16
CTEN_SECONDS = 10
AVC_BATCH_SIZE = 4
AVC_WINDOWS_PER_SECOND = 2
AVSA_VIEWPOINTS_PER_SECOND = 4


@torch.inference_mode()
def measure_hear_the_flow(clip: Clip, device: torch.device) -> float:
    """Three ResNet-18s and Farnebäck flow on every frame."""
    from transformers import ResNetConfig, ResNetModel

    resnet_18 = {"layer_type": "basic", "depths": [2, 2, 2, 2], "hidden_sizes": [64, 128, 256, 512]}
    input_shapes = (IMAGE_SHAPE, FLOW_SHAPE, HEAR_THE_FLOW_SPECTROGRAM_SHAPE)
    configs = [ResNetConfig.from_dict({"num_channels": shape[0], **resnet_18}) for shape in input_shapes]
    networks = nn.ModuleList(map(ResNetModel, configs)).to(device).eval()
    frames = clip.frames(size=(224, 224), end=clip.start + TIMED_STEP_COUNT / 25)
    gray_images = [cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2GRAY) for frame in frames]

    def process_frame(previous_image: np.ndarray, image: np.ndarray) -> None:
        flow = np.zeros((224, 224, 2), np.float32)
        cv2.calcOpticalFlowFarneback(previous_image, image, flow, 0.5, 3, 15, 3, 5, 1.2, 0)
        for network, shape in zip(networks, input_shapes, strict=True):
            network(torch.ones(1, *shape, device=device)).pooler_output.cpu()

    image_pairs = pairwise([*gray_images, gray_images[0]])
    frame_seconds = np.median([measure_seconds(partial(process_frame, *pair)) for pair in image_pairs])
    return float(frame_seconds) * len(clip.get_frame_times())


@torch.inference_mode()
def measure_moment_detr(clip: Clip, device: torch.device) -> float:
    """CLIP ViT-B/32 on a frame every two seconds."""
    from transformers import CLIPVisionConfig, CLIPVisionModel

    network: nn.Module = CLIPVisionModel(CLIPVisionConfig())
    network.to(device).eval()
    frames = torch.ones(MOMENT_DETR_FRAME_COUNT, *IMAGE_SHAPE, device=device)
    return _measure_median(lambda: network(frames).pooler_output.cpu()) * clip.duration / MOMENT_DETR_SECONDS


@torch.inference_mode()
def measure_im2wav(clip: Clip, device: torch.device) -> float:
    """The linear layers of Im2Wav's 48 blocks, a token at a time, without attention, CLIP or the codec."""
    shapes = [(1024, 768), (256, 1024), (1024, 1024), (1024, 1024)] * 48
    layers = [nn.Linear(*shape, device=device) for shape in shapes]

    def generate_token() -> None:
        outputs = [layer(torch.ones(1, layer.in_features, device=device)) for layer in layers]
        outputs[-1].cpu()

    return _measure_median(generate_token, TIMED_STEP_COUNT) * IM2WAV_TOKENS_PER_SECOND * clip.duration


@torch.inference_mode()
def measure_cten(clip: Clip, device: torch.device) -> float:
    """The convolutions of a 3D ResNet-101 on 16 segments of each 10 s, without the audio network."""
    layers = [nn.Conv3d(3, 64, 7, (1, 2, 2), 3), nn.MaxPool3d(3, 2, 1)]
    in_channels = 64
    for stage_index, block_count in enumerate((3, 4, 23, 3)):
        width = 64 << stage_index
        for block_index in range(block_count):
            stride = 2 if stage_index > 0 and block_index == 0 else 1
            layers += [
                nn.Conv3d(in_channels, width, 1),
                nn.Conv3d(width, width, 3, stride, 1),
                nn.Conv3d(width, 4 * width, 1),
            ]
            in_channels = 4 * width
    network = nn.Sequential(*layers).to(device)
    segments = torch.ones(CTEN_SEGMENT_COUNT, 3, 16, 112, 112, device=device)
    return _measure_median(lambda: network(segments).cpu()) * max(clip.duration / CTEN_SECONDS, 1)


@torch.inference_mode()
def measure_objects_that_sound(clip: Clip, device: torch.device) -> float:
    """The convolutions of AVE-Net and AVOL-Net, without any search for an offset."""
    towers = []
    for shape in 2 * [IMAGE_SHAPE, AVC_SPECTROGRAM_SHAPE]:
        layers: list[nn.Module] = []
        for in_channels, width in pairwise((shape[0], 64, 128, 256, 512)):
            stride = 1 if layers else 2
            layers += [
                nn.Conv2d(in_channels, width, 3, stride, 1),
                nn.Conv2d(width, width, 3, 1, 1),
                nn.MaxPool2d(2),
            ]
        towers.append((nn.Sequential(*layers).to(device), torch.ones(AVC_BATCH_SIZE, *shape, device=device)))
    batch_seconds = _measure_median(lambda: [tower(batch).cpu() for tower, batch in towers])
    return batch_seconds * AVC_WINDOWS_PER_SECOND * clip.duration / AVC_BATCH_SIZE


@torch.inference_mode()
def measure_avsa(clip: Clip, device: torch.device) -> float:
    """The convolutions of R(2+1)D-18 on each viewpoint, without audio or any search for a rotation."""
    layers = [
        nn.Conv3d(3, 64, (3, 7, 7), (1, 2, 2), (1, 3, 3)),
        nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)),
    ]
    for in_channels, width in pairwise((64, 64, 128, 256, 512)):
        layers += _build_factorized_convolution(in_channels, width, width // in_channels)
        for _ in range(3):
            layers += _build_factorized_convolution(width, width, 1)
    network = nn.Sequential(*layers).to(device)
    viewpoints = torch.ones(AVSA_VIEWPOINTS_PER_SECOND, 3, 8, 112, 112, device=device)
    return _measure_median(lambda: network(viewpoints).cpu()) * clip.duration


def _build_factorized_convolution(in_channels: int, out_channels: int, stride: int) -> list[nn.Module]:
    """A spatial and a temporal convolution with as many parameters as one 3x3x3 convolution."""
    hidden_channels = 27 * in_channels * out_channels // (9 * in_channels + 3 * out_channels)
    return [
        nn.Conv3d(in_channels, hidden_channels, (1, 3, 3), (1, stride, stride), (0, 1, 1)),
        nn.Conv3d(hidden_channels, out_channels, (3, 1, 1), (stride, 1, 1), (1, 0, 0)),
    ]


def _measure_median(function: Callable[[], object], run_count: int = TIMED_BATCH_COUNT) -> float:
    return float(np.median([measure_seconds(function) for _ in range(run_count)]))


REFERENCE_MEASUREMENTS: dict[str, Callable[[Clip, torch.device], float]] = {
    "localize": measure_hear_the_flow,
    "moments": measure_moment_detr,
    "foley": measure_im2wav,
    "emotion": measure_cten,
    "match": measure_objects_that_sound,
    "sphere": measure_avsa,
}
