"""Labelled images for the face detector, and the augmented crops that its networks train on."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from avdemo.errors import InputError
from avdemo.models.face_detector import (
    APPEARANCE_SIDE_IN_FACE_SIZES,
    CROP_PIXELS,
    CROP_SIDE_IN_FACE_SIZES,
    PROPOSAL_FACE_PIXELS,
    PROPOSAL_STRIDE,
    FaceLandmarkDetector,
)
from avdemo.models.face_geometry import (
    FACE_POINT_COUNT,
    compute_crop_transform,
    compute_face_centers,
    compute_face_overlaps,
    compute_face_sizes,
    transform_faces,
    warp_crop,
)
from avdemo.training.manifest import ManifestRow, read_manifests

PROPOSAL_CROP_PIXELS = 64
MIN_TRAINING_FACE_PIXELS = 13
PRECISE_FACE_PIXELS = 48  # a smaller face is sampled less often, since its landmarks are less precise
POSITIVE_SIZES = (13, 34)  # pixels in a proposal crop
MAX_IGNORED_SIZE = 52  # a larger face is background for this pyramid level
POSITIVE_RADIUS_IN_STRIDES = 0.8
MAX_NEGATIVE_OVERLAP = 0.3
MAX_PART_SIZE_RATIO = 0.4  # a proposal this much smaller than a face that contains it is false
MIN_APPEARANCE_FACE_PIXELS = 22
SPEAKER_PAIR_FRACTION = 0.3  # of appearance pairs; the others are two crops of one face
IGNORED_LABEL = -1

type Batch = tuple[np.ndarray, ...]


@dataclass(frozen=True)
class FaceImage:
    pixels: np.ndarray  # (H, W, 3) uint8 RGB
    faces: np.ndarray  # (N, 7, 2) pixels
    ignored_boxes: np.ndarray  # (M, 2, 2) corners of regions that are neither a face nor background
    speaker: str = ""  # the person with the largest face, if known

    @classmethod
    def from_row(cls, row: ManifestRow) -> "FaceImage":
        pixels = cv2.imread(str(row.get_path()), cv2.IMREAD_COLOR_RGB)
        if pixels is None:
            raise row.make_error(f'has a "file", {row.file}, that is not a readable image')
        size = np.array(pixels.shape[1::-1])
        try:
            faces = np.array(row.extra_fields["faces"], float).reshape(-1, FACE_POINT_COUNT, 2)
            ignored_boxes = np.array(row.extra_fields.get("ignored_boxes", []), float).reshape(-1, 2, 2)
        except (TypeError, ValueError) as error:
            raise row.make_error('needs 14 numbers for each of "faces" and 4 for "ignored_boxes"') from error
        return cls(pixels, faces * size, ignored_boxes * size, row.speaker)


def read_face_images(data_directories: Sequence[Path], split: str) -> list[FaceImage]:
    """Return the images of the manifest rows of `split` that have the key "faces"."""
    rows = [row for directory in data_directories for row in read_manifests(directory)]
    images = [FaceImage.from_row(row) for row in rows if row.split == split and row.has_value("faces")]
    if not any((compute_face_sizes(image.faces) >= MIN_APPEARANCE_FACE_PIXELS).any() for image in images):
        raise InputError(
            f'No manifest row with the split "{split}" has a face of {MIN_APPEARANCE_FACE_PIXELS} pixels or '
            'more in "faces"; write such rows with tools/label_faces.py.'
        )
    return images


class FaceCropSampler:
    """Samples crops with random position, scale, rotation and mirroring."""

    def __init__(self, images: Sequence[FaceImage]) -> None:
        self.images = images
        self.faces = [
            (image, face)
            for image in images
            for face in image.faces[compute_face_sizes(image.faces) >= MIN_TRAINING_FACE_PIXELS]
        ]
        sizes = compute_face_sizes(np.array([face for _, face in self.faces]))
        weights = sizes.clip(max=PRECISE_FACE_PIXELS)
        self.face_probabilities = weights / weights.sum()
        self.false_proposals: list[tuple[FaceImage, np.ndarray]] = []
        self.appearance_images = [
            image for image in images if (compute_face_sizes(image.faces) >= MIN_APPEARANCE_FACE_PIXELS).any()
        ]
        images_by_speaker = defaultdict[str, list[FaceImage]](list)
        for image in self.appearance_images:
            if image.speaker:
                images_by_speaker[image.speaker].append(image)
        self.speaker_images = list(images_by_speaker.values())

    def collect_false_proposals(self, detector: FaceLandmarkDetector) -> None:
        """Find the hard negatives of the refinement network."""
        self.false_proposals = []
        for image in self.images:
            boxes = detector.propose_faces(image.pixels)
            self.false_proposals += [(image, box) for box in boxes[_is_background(boxes, image)]]

    def sample_proposal_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        """Return (N, S, S, 3) crops and their (N, h, w, 4) targets. Half of the crops contain a face."""
        crops = []
        targets = []
        for index, face_index in enumerate(
            rng.choice(len(self.faces), batch_size, p=self.face_probabilities)
        ):
            if index % 2:
                image, face = self.faces[face_index]
                size_in_crop = np.exp(rng.uniform(*np.log(POSITIVE_SIZES)))
                side = compute_face_sizes(face) * PROPOSAL_CROP_PIXELS / size_in_crop
                center = compute_face_centers(face) + side * rng.uniform(-0.4, 0.4, 2)
            else:
                image, center, side = self._sample_region(rng, PROPOSAL_CROP_PIXELS)
            transform = _sample_transform(rng, center, side, PROPOSAL_CROP_PIXELS)
            crops.append(warp_crop(image.pixels, transform, PROPOSAL_CROP_PIXELS))
            targets.append(_build_proposal_targets(image, transform))
        return np.stack(crops), np.stack(targets)

    def sample_refinement_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        """Return (N, S, S, 3) crops, (N,) labels, and (N, 7, 2) faces in crop sides from the centre."""
        crops = []
        labels = np.zeros(batch_size, np.float32)
        targets = np.zeros((batch_size, FACE_POINT_COUNT, 2), np.float32)
        for index, face_index in enumerate(
            rng.choice(len(self.faces), batch_size, p=self.face_probabilities)
        ):
            image, face = self.faces[face_index]
            box = face[:2]
            labels[index] = 1
            if index % 2:
                image, box, labels[index] = self._sample_negative(rng)
            size = compute_face_sizes(box)
            jitter = rng.uniform(0.3, 1.4)
            center = compute_face_centers(box) + size * jitter * rng.normal(0, 0.1, 2)
            side = CROP_SIDE_IN_FACE_SIZES * size * np.exp(jitter * rng.normal(0, 0.15))
            transform = _sample_transform(rng, center, side, CROP_PIXELS)
            crops.append(warp_crop(image.pixels, transform, CROP_PIXELS))
            if labels[index] == 1:
                targets[index] = transform_faces(face, transform) / CROP_PIXELS - 0.5
        return np.stack(crops), labels, targets

    def sample_appearance_batch(self, rng: np.random.Generator, batch_size: int) -> Batch:
        """Return (N, S, S, 3) crops, of which each even one shows the same person as the next.

        The faces of one photo share a batch, as negatives with the same lighting.
        """
        views: list[tuple[FaceImage, np.ndarray]] = []
        speaker_count = round(SPEAKER_PAIR_FRACTION * batch_size / 2)
        for speaker_index in rng.permutation(len(self.speaker_images))[:speaker_count]:
            images = self.speaker_images[speaker_index]
            pair = [images[index] for index in rng.integers(len(images), size=2)]
            views += [(image, image.faces[compute_face_sizes(image.faces).argmax()]) for image in pair]
        for index in rng.permutation(len(self.appearance_images))[:batch_size]:
            image = self.appearance_images[index]
            if not image.speaker:
                faces = image.faces[compute_face_sizes(image.faces) >= MIN_APPEARANCE_FACE_PIXELS]
                views += [(image, face) for face in faces.repeat(2, 0)]
        crops = []
        for image, face in views[:batch_size]:
            size = compute_face_sizes(face)
            center = compute_face_centers(face) + size * rng.normal(0, 0.08, 2)
            side = APPEARANCE_SIDE_IN_FACE_SIZES * size * np.exp(rng.normal(0, 0.1))
            crops.append(
                warp_crop(image.pixels, _sample_transform(rng, center, side, CROP_PIXELS), CROP_PIXELS)
            )
        return (np.stack(crops),)

    def _sample_region(self, rng: np.random.Generator, min_side: int) -> tuple[FaceImage, np.ndarray, float]:
        image = self.images[rng.integers(len(self.images))]
        size = np.array(image.pixels.shape[1::-1])
        side = min_side * (size.max() / min_side) ** rng.uniform(-0.15, 1)
        margin = np.minimum(side, size) * 0.4
        return image, rng.uniform(margin, size - margin), side

    def _sample_negative(self, rng: np.random.Generator) -> tuple[FaceImage, np.ndarray, int]:
        """Random regions are included, because tracking refines boxes that were never proposed."""
        if self.false_proposals and rng.random() < 0.8:
            image, box = self.false_proposals[int(rng.integers(len(self.false_proposals)))]
            return image, box, 0
        image, center, side = self._sample_region(rng, CROP_PIXELS)
        box = center + np.array([[-0.5], [0.5]]) * side / CROP_SIDE_IN_FACE_SIZES
        return image, box, 0 if _is_background(box[None], image)[0] else IGNORED_LABEL


def augment_colors(crops: Tensor, generator: torch.Generator) -> Tensor:
    """Randomize the blur, saturation, gamma, exposure, tint, occlusion and noise of (N, S, S, 3) levels."""
    count, size = crops.shape[:2]

    def sample_uniform(low: float, high: float, channel_count: int = 1) -> Tensor:
        values = torch.rand(count, channel_count, 1, 1, generator=generator, device=crops.device)
        return low + (high - low) * values

    pixels = crops.permute(0, 3, 1, 2).contiguous() / 255  # broadcasting over a last axis of 3 is slow
    blur_weight = sample_uniform(-1.4, 0.7).clamp(min=0)
    for axis in 2, 3:
        pixels.lerp_(pixels.roll(1, axis).add_(pixels.roll(-1, axis)).mul_(0.5), blur_weight)
    coordinates = torch.linspace(0, 1, size, device=crops.device)
    is_in_rows = (coordinates[:, None] - sample_uniform(-0.5, 1.5)).abs() < sample_uniform(0, 0.2)
    is_in_columns = (coordinates - sample_uniform(-0.5, 1.5)).abs() < sample_uniform(0, 0.2)
    pixels.lerp_(pixels.roll(1, 0), is_in_rows.float() * is_in_columns.float())
    saturation = sample_uniform(0.5, 1.3) * (sample_uniform(0, 1) > 0.2)
    pixels.lerp_(pixels.mean(1, keepdim=True), 1 - saturation).clamp_(min=1e-3)
    pixels.log_().mul_(sample_uniform(-0.5, 0.4).exp()).exp_()
    exposure = 1.2 - 0.9 * sample_uniform(0, 1) ** 2
    tint = (sample_uniform(-0.35, 0.35, 3) * sample_uniform(-0.3, 1).clamp(min=0)).exp()
    black_level = sample_uniform(-0.3, 0.15).clamp(min=0)
    noise = torch.randn(size, size, generator=generator, device=crops.device)
    pixels.mul_(exposure * tint).add_(black_level + noise * sample_uniform(-0.02, 0.02).clamp(min=0))
    return pixels.clamp_(0, 1).mul_(255).permute(0, 2, 3, 1).contiguous()


def augment_appearance(crops: Tensor, generator: torch.Generator) -> Tensor:
    """A weaker `augment_colors`, since colour identifies a person. Some pairs lose their colour together."""
    pixels = augment_colors(crops, generator).lerp(crops.float(), 0.35)
    is_monochrome = torch.arange(len(crops), device=crops.device) // 2 % 8 == 0
    return torch.where(is_monochrome[:, None, None, None], pixels.mean(3, keepdim=True), pixels)


def _sample_transform(
    rng: np.random.Generator, center: np.ndarray, side: float, crop_size: int
) -> np.ndarray:
    angle = rng.normal(0, 0.45 if rng.random() < 0.15 else 0.13)
    return compute_crop_transform(center, side, crop_size, angle, is_mirrored=rng.random() < 0.5)


def _is_background(boxes: np.ndarray, image: FaceImage) -> np.ndarray:
    labelled_boxes = np.concatenate([image.faces[:, :2], image.ignored_boxes])
    size_ratios = compute_face_sizes(boxes)[:, None] / compute_face_sizes(labelled_boxes)
    is_other_scale = (size_ratios < MAX_PART_SIZE_RATIO) | (size_ratios > 1 / MAX_PART_SIZE_RATIO)
    return ((compute_face_overlaps(boxes, labelled_boxes) < MAX_NEGATIVE_OVERLAP) | is_other_scale).all(1)


def _build_proposal_targets(image: FaceImage, transform: np.ndarray) -> np.ndarray:
    """Return each cell's label, and for a positive one the outputs that `ProposalNetwork` should give."""
    cell_count = PROPOSAL_CROP_PIXELS // PROPOSAL_STRIDE
    targets = np.zeros((cell_count, cell_count, 4), np.float32)
    boxes = np.concatenate([image.ignored_boxes, image.faces[:, :2]])
    centers = (compute_face_centers(boxes) @ transform[:, :2].T + transform[:, 2]) / PROPOSAL_STRIDE
    sizes = compute_face_sizes(boxes) * np.hypot(*transform[0, :2])
    cells = np.indices((cell_count, cell_count))[::-1].transpose(1, 2, 0)
    for index in np.flatnonzero(sizes < MAX_IGNORED_SIZE):
        offsets = centers[index] - cells
        distances = np.hypot(offsets[..., 0], offsets[..., 1])
        is_near = distances < max(0.55 * sizes[index] / PROPOSAL_STRIDE, 1.2)
        targets[is_near & (targets[..., 0] == 0), 0] = IGNORED_LABEL
        if index >= len(image.ignored_boxes) and POSITIVE_SIZES[0] <= sizes[index] <= POSITIVE_SIZES[1]:
            is_positive = distances < POSITIVE_RADIUS_IN_STRIDES
            targets[is_positive, 0] = 1
            targets[is_positive, 1:3] = offsets[is_positive]
            targets[is_positive, 3] = np.log(sizes[index] / PROPOSAL_FACE_PIXELS)
    return targets
