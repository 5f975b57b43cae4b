"""Batched augmentation of mouth crops and log-mel spectrograms, on the device that holds them."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.models.lip_sync import MIN_MEL_POWER, MOUTH_CROP_SIZE, MOUTH_INPUT_SIZE

JITTER_KNOT_FRAMES = 5  # the interval of face detection, between which landmark errors vary smoothly
MIN_RESOLUTION = 12  # pixels across the input; a face that is 40 pixels wide gives about 24
REVERBERATION_STEPS = 40
NATS_PER_DECIBEL = math.log(10) / 10


class Augmenter:
    """Distances are in units of half the crop's side, and each parameter is sampled for each sequence."""

    def __init__(self, seed: int, device: torch.device) -> None:
        self.generator = torch.Generator(device).manual_seed(seed)
        self.device = device

    def augment_mouths(self, crops: Tensor) -> Tensor:
        """Map uint8 (B, T, MOUTH_CROP_SIZE, MOUTH_CROP_SIZE) to the input of `MouthTower`."""
        pixels = self._warp_crops(crops.float()) / 255
        pixels = self._occlude_region(self._reduce_resolution(pixels))
        shape = (len(pixels), 1, 1, 1)
        lighting = _resize_images(self._sample_normal(len(pixels), 1, 3, 3), MOUTH_INPUT_SIZE)
        gain = (0.25 * lighting + self._sample_uniform(-1.0, 0.3, *shape)).exp()
        pixels = 255 * gain * pixels.clamp(1e-3, 1) ** self._sample_uniform(-0.5, 0.5, *shape).exp()
        noise = 4 * self._sample_uniform(0, 1, *shape) ** 3 * self._sample_normal(*pixels.shape)
        return (pixels + noise).clamp(0, 255)

    def augment_speech(self, log_mel: Tensor, background_log_mel: Tensor) -> Tensor:
        """Add a room, a second voice, noise and the background to (B, bands, steps), in the power domain."""
        power = self._add_reverberation(_normalize_power(self._warp_frequencies(log_mel).exp()))
        second_voice = power.roll(len(power) // 2, 0).flip(2)
        noise = (self._sample_equalization(log_mel, 10) + 0.5 * self._sample_normal(*log_mel.shape)).exp()
        for source, probability, max_decibels in (
            (second_voice, 0.2, -6),
            (noise, 0.5, -5),
            (background_log_mel.exp(), 0.6, 3),
        ):
            gain = (NATS_PER_DECIBEL * self._sample_uniform(-28, max_decibels, len(power), 1, 1)).exp()
            power = power + self._sample_mask(probability, len(power), 1, 1) * gain * _normalize_power(source)
        bands = torch.linspace(0, 1, power.shape[1], device=self.device)[:, None]
        low_pass = -60 * (bands - self._sample_uniform(0.7, 1.6, len(power), 1, 1)).clamp_min(0)
        return power.clamp_min(MIN_MEL_POWER).log() + self._sample_equalization(log_mel, 5) + low_pass

    def _warp_crops(self, crops: Tensor) -> Tensor:
        """Apply a mirror, a pose and a landmark error, with jitter over time."""
        batch_size, frame_count = crops.shape[:2]
        shape = (batch_size, 1, 1, 1)
        axis = torch.linspace(-1, 1, MOUTH_INPUT_SIZE, device=self.device)
        axis = axis * (MOUTH_INPUT_SIZE - 1) / MOUTH_CROP_SIZE
        knots = self._sample_normal(batch_size, 4, frame_count // JITTER_KNOT_FRAMES + 2)
        jitter = F.interpolate(knots, frame_count, mode="linear")
        jitter = jitter + 0.15 * self._sample_normal(*jitter.shape)
        jitter = (jitter * 0.06 * self._sample_uniform(0, 1, batch_size, 1, 1) ** 2)[..., None, None]
        yaw = 0.25 * self._sample_normal(*shape)
        mirror = 2 * self._sample_mask(0.5, *shape) - 1
        x = mirror * (axis * (1 + yaw.abs()) + yaw * (axis.square() - 0.3))
        y = axis[:, None] * self._sample_uniform(0.9, 1.12, *shape) + 0.5 * yaw * axis
        scale = (self._sample_uniform(-0.22, 0.18, *shape) + jitter[:, 0]).exp()
        angle = 0.12 * self._sample_normal(*shape) + jitter[:, 1]
        cosine = scale * angle.cos()
        sine = scale * angle.sin()
        grid_x = cosine * x + (0.08 * self._sample_normal(*shape) + jitter[:, 2] - sine * y)
        grid_y = sine * x + (0.08 * self._sample_normal(*shape) + jitter[:, 3] + cosine * y)
        grid = torch.stack([grid_x, grid_y], -1).flatten(0, 1)
        warped = F.grid_sample(crops.flatten(0, 1)[:, None], grid, padding_mode="border", align_corners=False)
        return warped.view(batch_size, frame_count, MOUTH_INPUT_SIZE, MOUTH_INPUT_SIZE)

    def _reduce_resolution(self, pixels: Tensor) -> Tensor:
        """Blur with a Gaussian, whose width is that of a pixel at a resolution from MIN_RESOLUTION up."""
        max_sigma = 0.5 * MOUTH_INPUT_SIZE / MIN_RESOLUTION
        sigma = 0.2 + max_sigma * self._sample_uniform(0, 1, len(pixels), 1, 1, 1) ** 3
        indices = torch.arange(MOUTH_INPUT_SIZE, device=self.device)
        kernel = (-0.5 * ((indices[:, None] - indices) / sigma).square()).clamp_min(-20).softmax(-1)
        return kernel @ pixels @ kernel.mT

    def _occlude_region(self, pixels: Tensor) -> Tensor:
        """Cover a rectangle in some sequences, as a microphone or a hand does."""
        shape = (len(pixels), 1, 1, 1)
        axis = torch.linspace(-1, 1, MOUTH_INPUT_SIZE, device=self.device)
        column_mask, row_mask = (
            (coordinates - self._sample_uniform(-1, 1, *shape)).abs() < self._sample_uniform(0.1, 0.6, *shape)
            for coordinates in (axis, axis[:, None])
        )
        mask = self._sample_mask(0.3, *shape) * column_mask * row_mask
        return torch.lerp(pixels, self._sample_uniform(0, 0.8, *shape), mask)

    def _warp_frequencies(self, log_mel: Tensor) -> Tensor:
        bands = torch.arange(log_mel.shape[1], device=self.device)
        positions = (bands * self._sample_uniform(0.92, 1.08, len(log_mel), 1)).clamp_max(len(bands) - 1)
        return (1 - (positions[..., None] - bands).abs()).clamp_min(0) @ log_mel

    def _add_reverberation(self, power: Tensor) -> Tensor:
        batch_size = len(power)
        delays = torch.arange(REVERBERATION_STEPS, 0, -1, device=self.device)
        tails = (-delays / self._sample_uniform(1.5, 8, batch_size, 1, 1)).softmax(-1)
        tails = (
            tails * self._sample_mask(0.4, batch_size, 1, 1) * self._sample_uniform(0, 1, batch_size, 1, 1)
        )
        past_power = F.pad(power, (REVERBERATION_STEPS, -1)).transpose(0, 1)
        return power + F.conv1d(past_power, tails, groups=batch_size).transpose(0, 1)

    def _sample_equalization(self, log_mel: Tensor, deviation_decibels: float) -> Tensor:
        """Return (B, bands, 1) log gains that vary smoothly over the bands."""
        knots = NATS_PER_DECIBEL * deviation_decibels * self._sample_normal(len(log_mel), 1, 6)
        return F.interpolate(knots, log_mel.shape[1], mode="linear").mT

    def _sample_uniform(self, low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape, device=self.device).uniform_(low, high, generator=self.generator)

    def _sample_normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device)

    def _sample_mask(self, probability: float, *shape: int) -> Tensor:
        return (self._sample_uniform(0, 1, *shape) < probability).float()


def _resize_images(images: Tensor, size: int) -> Tensor:
    return F.interpolate(images, (size, size), mode="bilinear", align_corners=True)


def _normalize_power(power: Tensor) -> Tensor:
    return power / power.mean((1, 2), keepdim=True).clamp_min(MIN_MEL_POWER)
