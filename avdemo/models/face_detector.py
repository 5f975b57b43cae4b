"""A two-stage face detector with five landmarks, which needs no encoder.

A fully convolutional network proposes faces on an image pyramid, and a second network verifies each proposal
on a crop and regresses its box and landmarks. A third embeds appearance, to recognize a person after a cut.
Faces are in pixels, in the layout of `face_geometry`.
"""

import copy
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from avdemo.models.face_geometry import (
    FACE_POINT_COUNT,
    build_square_boxes,
    compute_crop_transform,
    compute_face_centers,
    compute_face_overlaps,
    compute_face_sizes,
    suppress_overlaps,
    warp_crop,
)
from avdemo.models.pretrained import ModelConfig, PretrainedModel

PROPOSAL_STRIDE = 8
PROPOSAL_FACE_PIXELS = 21  # the middle of the octave of sizes that one pyramid level detects
MIN_LEVEL_PIXELS = 14  # the shorter side of the last pyramid level
FIRST_LEVEL_PIXELS = 512  # the longer side of the first pyramid level, unless MIN_FIRST_LEVEL_SCALE is more
MIN_FIRST_LEVEL_SCALE = 0.4  # at which a face of 40 pixels is still detected
MAX_PROPOSAL_CELLS = 256
MAX_PROPOSALS = 24
MAX_PROPOSAL_OVERLAP = 0.75
MAX_FACE_OVERLAP = 0.5
CROP_PIXELS = 48
CROP_SIDE_IN_FACE_SIZES = 1.6
APPEARANCE_SIDE_IN_FACE_SIZES = 2.4  # covers the hair and the collar
APPEARANCE_DIM = 64
MEAN_FACE = (
    (-0.27, -0.36), (0.27, 0.36), (-0.12, -0.08), (0.12, -0.08), (0.0, 0.05), (-0.1, 0.17), (0.1, 0.17)
)  # fmt: skip


@dataclass(frozen=True, kw_only=True)
class FaceLandmarkDetectorConfig(ModelConfig):
    proposal_threshold: float = 0.5
    detection_threshold: float = 0.8  # the probability that starts a track
    tracking_threshold: float = 0.3  # the probability that continues one
    confirmation_threshold: float = 0.95  # that a quarter of its detections must reach, or it is dropped
    peak_threshold: float = 0.98  # that its best detection must also reach
    identity_threshold: float = 0.8  # the cosine of appearance embeddings from which tracks are one person


class FaceDetections(NamedTuple):
    faces: np.ndarray  # (N, 7, 2) pixels
    scores: np.ndarray  # (N,) probabilities


def _build_convolutions(widths: list[int], strides: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = []
    for (input_width, width), stride in zip(pairwise(widths), strides, strict=True):
        convolution = nn.Conv2d(input_width, width, 3, stride, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(width), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


def _fuse_network(network: nn.Module) -> nn.Module:
    """Return a copy for inference, with the batch normalization of `convolutions` folded into them."""
    fused = copy.deepcopy(network).eval()
    layers = fused.get_submodule("convolutions")
    assert isinstance(layers, nn.Sequential)
    for index in range(0, len(layers), 3):
        convolution, normalization = layers[index : index + 2]
        assert isinstance(convolution, nn.Conv2d) and isinstance(normalization, nn.BatchNorm2d)
        layers[index] = fuse_conv_bn_eval(convolution, normalization)
        layers[index + 1] = nn.Identity()
    return fused.to(memory_format=torch.channels_last)


def _normalize_images(images: Tensor) -> Tensor:
    """From (N, H, W, 3) levels to (N, 3, H, W) logarithms, whose differences barely depend on exposure."""
    return images.permute(0, 3, 1, 2).float().add(16).log_().sub_(4.6)


class ProposalNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = _build_convolutions([3, 16, 32, 48, 48, 48], [2, 2, 2, 1, 1])
        self.output_head = nn.Conv2d(48, 4, 1)

    def forward(self, images: Tensor) -> Tensor:
        """Return (N, h, w, 4): a logit, the offset of the face's centre in strides, and its log size."""
        outputs = self.output_head(self.convolutions(_normalize_images(images))).permute(0, 2, 3, 1)
        return outputs - outputs.new_tensor([4, 0, 0, 0])  # faces are rare


class RefinementNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = _build_convolutions([3, 24, 48, 48, 96, 96, 128], [2, 2, 1, 2, 1, 2])
        self.hidden_layer = nn.Sequential(
            nn.Linear(128 * (CROP_PIXELS // 16) ** 2, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU()
        )
        self.output_head = nn.Linear(128, 1 + 2 * FACE_POINT_COUNT)
        self.mean_face = nn.Buffer(torch.tensor(MEAN_FACE), persistent=False)

    def forward(self, crops: Tensor) -> tuple[Tensor, Tensor]:
        """Return (N,) logits, and (N, 7, 2) faces in crop sides from the crop's centre."""
        inputs = _normalize_images(crops)
        deviation, mean = torch.std_mean(inputs, (1, 2, 3), keepdim=True)
        features = self.convolutions((inputs - mean) / (deviation + 0.1))
        outputs = self.output_head(self.hidden_layer(features.flatten(1)))
        return outputs[:, 0], self.mean_face + 0.1 * outputs[:, 1:].unflatten(1, (FACE_POINT_COUNT, 2))


class AppearanceNetwork(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.convolutions = _build_convolutions([3, 24, 48, 64, 64], [2, 2, 2, 2])
        self.output_head = nn.Linear(64 * (CROP_PIXELS // 16) ** 2, APPEARANCE_DIM)
        # The head and the shoulders, without the background, which two people in a scene share.
        y, x = torch.meshgrid([torch.linspace(-1, 1, CROP_PIXELS)] * 2, indexing="ij")
        is_head = (x / 0.46) ** 2 + ((y + 0.1) / 0.66) ** 2 < 1
        self.foreground_mask = nn.Buffer((is_head | (y > 0.4 + 0.6 * x.abs())).float(), persistent=False)

    def forward(self, crops: Tensor) -> Tensor:
        """Return (N, APPEARANCE_DIM) unit vectors."""
        features = self.convolutions(_normalize_images(crops) * self.foreground_mask)
        return nn.functional.normalize(self.output_head(features.flatten(1)))


class FaceLandmarkDetector(PretrainedModel[FaceLandmarkDetectorConfig]):
    model_type = "face-detector"
    config_type = FaceLandmarkDetectorConfig

    def __init__(self, config: FaceLandmarkDetectorConfig) -> None:
        super().__init__(config)
        self.proposal_network = ProposalNetwork()
        self.refinement_network = RefinementNetwork()
        self.appearance_network = AppearanceNetwork()

    def __repr__(self) -> str:
        """Part of the cache key of an extractor that has the detector as a field."""
        return f"FaceLandmarkDetector(digest={self.digest!r})"

    @cached_property
    def _fused_networks(self) -> dict[str, nn.Module]:
        """Built on first use, so a network that is trained after that needs a new detector."""
        return {name: _fuse_network(network) for name, network in self.named_children()}

    def detect_faces(self, image: np.ndarray, excluded_faces: np.ndarray | None = None) -> FaceDetections:
        """Return the faces of a uint8 RGB image whose score is at least `tracking_threshold`, best first.

        Proposals that overlap `excluded_faces` are skipped.
        """
        boxes = self.propose_faces(image)
        if excluded_faces is not None:
            boxes = boxes[(compute_face_overlaps(boxes, excluded_faces) <= MAX_FACE_OVERLAP).all(1)]
        faces, scores = self.refine_faces(image, boxes)
        # A second pass starts from a centred crop, which makes the landmarks more precise.
        faces, scores = self.refine_faces(image, faces[scores >= self.config.tracking_threshold / 2])
        indices = suppress_overlaps(faces, scores, MAX_FACE_OVERLAP)
        indices = [index for index in indices if scores[index] >= self.config.tracking_threshold]
        return FaceDetections(faces[indices], scores[indices])

    @torch.no_grad()
    def propose_faces(self, image: np.ndarray) -> np.ndarray:
        """Return (N, 2, 2) corners of square boxes, best first."""
        image_size = np.array(image.shape[1::-1])
        scale = min(1, max(FIRST_LEVEL_PIXELS / image_size.max(), MIN_FIRST_LEVEL_SCALE))
        level = image
        candidates = [np.empty((0, 4), np.float32)]
        while image_size.min() * scale >= MIN_LEVEL_PIXELS:
            level_size = (image_size * scale).round().astype(int)
            level = _downscale_image(level, level_size)
            outputs = self._fused_networks["proposal_network"](torch.from_numpy(level)[None])[0]
            probabilities = outputs[..., 0].sigmoid()
            rows, columns = torch.where(probabilities >= self.config.proposal_threshold)
            cells = outputs[rows, columns].numpy()
            level_centers = (np.column_stack([columns, rows]) + cells[:, 1:3]) * PROPOSAL_STRIDE
            sizes = PROPOSAL_FACE_PIXELS * np.exp(cells[:, 3]) / scale
            candidates.append(np.column_stack([cells[:, 0], level_centers * image_size / level_size, sizes]))
            scale /= 2
        table = np.concatenate(candidates)
        table = table[np.argsort(-table[:, 0])[:MAX_PROPOSAL_CELLS]]
        boxes = build_square_boxes(table[:, 1:3], table[:, 3])
        return boxes[suppress_overlaps(boxes, table[:, 0], MAX_PROPOSAL_OVERLAP)[:MAX_PROPOSALS]]

    @torch.no_grad()
    def refine_faces(self, image: np.ndarray, boxes: np.ndarray) -> FaceDetections:
        """Return the face near each of `boxes`, which are (N, 2, 2) corners or (N, 7, 2) faces."""
        if not len(boxes):
            return FaceDetections(np.empty((0, FACE_POINT_COUNT, 2), np.float32), np.empty(0, np.float32))
        centers = compute_face_centers(boxes)
        sides = CROP_SIDE_IN_FACE_SIZES * compute_face_sizes(boxes).clip(min=1)
        logits, points = self._fused_networks["refinement_network"](_crop_squares(image, centers, sides))
        faces = centers[:, None] + sides[:, None, None] * points.numpy()
        return FaceDetections(faces.astype(np.float32), logits.sigmoid().numpy())

    @torch.no_grad()
    def embed_appearance(self, image: np.ndarray, faces: np.ndarray) -> np.ndarray:
        """Return (N, APPEARANCE_DIM) unit vectors for one or more faces."""
        sides = APPEARANCE_SIDE_IN_FACE_SIZES * compute_face_sizes(faces).clip(min=1)
        return self._fused_networks["appearance_network"](
            _crop_squares(image, compute_face_centers(faces), sides)
        ).numpy()


def _crop_squares(image: np.ndarray, centers: np.ndarray, sides: np.ndarray) -> Tensor:
    crops = [
        warp_crop(image, compute_crop_transform(center, side, CROP_PIXELS), CROP_PIXELS)
        for center, side in zip(centers, sides, strict=True)
    ]
    return torch.from_numpy(np.stack(crops))


def _downscale_image(image: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Area interpolation is several times slower at a fractional ratio, so it is used only for halving."""
    while image.shape[1] >= 2 * size[0] and image.shape[0] >= 2 * size[1]:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_AREA)
    return cv2.resize(image, size.tolist(), interpolation=cv2.INTER_LINEAR)
