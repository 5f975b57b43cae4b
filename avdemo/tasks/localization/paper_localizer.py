"""Runs a checkpoint of Hear The Flow's or LVS's authors as a custom model of `localize`."""

import os
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import cv2
import numpy as np
import scipy
import torch

from avdemo.errors import InputError
from avdemo.media import Clip, compute_content_id, fit
from avdemo.progress import check_cancelled
from avdemo.tasks.localization.paper_networks import PaperNetwork

CHECKPOINT_SUFFIXES = (".pth", ".pt", ".ckpt", ".tar")
STATE_KEYS = ("model", "model_state_dict", "state_dict")  # Hear The Flow's, LVS's and Lightning's
MAPS_PER_SECOND = 4
IMAGE_SIDE = 224
MAX_FLOW_SIDE = 640  # pixels
IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)
AUDIO_FORMATS = {True: (22_050, 3), False: (16_000, 10)}  # by `uses_flow`: the sample rate and the seconds


def is_paper_checkpoint(source: object) -> bool:
    return (
        isinstance(source, str | os.PathLike)
        and Path(source).suffix in CHECKPOINT_SUFFIXES
        and Path(source).is_file()
    )


class PaperLocalizer:
    """A `CustomModel`. As in the papers, each map is scaled from its minimum to its maximum."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = Path(path)
        try:
            state = _read_state(path)
            self.network = PaperNetwork(uses_flow=any(key.startswith("flowatt.") for key in state))
            self.network.load_state_dict({key: state[key] for key in self.network.state_dict()})
        except (UnpicklingError, RuntimeError, EOFError, KeyError, AttributeError, TypeError) as error:
            raise InputError(
                f"{path.name} is not a Hear The Flow or LVS checkpoint that holds only tensors "
                f"({type(error).__name__}); use the authors' .pth file, or weights from `avdemo train`."
            ) from error
        self.network.eval()
        self.digest = compute_content_id(path)[:16]
        self.__name__ = f"{'hear-the-flow' if self.network.uses_flow else 'lvs'}-resnet18"

    def __call__(self, clip: Clip, times: np.ndarray) -> np.ndarray:
        _, first_indices, inverse = np.unique(
            times * MAPS_PER_SECOND // 1, return_index=True, return_inverse=True
        )
        sample_times = times[first_indices]
        size = fit(clip.width, clip.height, MAX_FLOW_SIDE)
        frame_times = (sample_times[:, None] + [0, 1 / (clip.fps or 1)]).ravel()
        # Below MAPS_PER_SECOND frames a second, a frame's successor is later than the next sample.
        unique_times, frame_indices = np.unique(frame_times, return_inverse=True)
        frames = list(clip.require_frames().pixels(unique_times, size))
        maps = [
            self._compute_map(frames[index], frames[next_index], self._compute_spectrogram(clip, time))
            for time, (index, next_index) in zip(sample_times, frame_indices.reshape(-1, 2), strict=True)
        ]
        return np.stack(maps)[inverse]

    @torch.inference_mode()
    def _compute_map(
        self, pixels: np.ndarray, next_pixels: np.ndarray, spectrogram: np.ndarray
    ) -> np.ndarray:
        check_cancelled()
        image = (_resize_to_input(pixels) / np.float32(255) - IMAGENET_MEAN) / IMAGENET_DEVIATION
        flow = _to_batch(_compute_flow(pixels, next_pixels)) if self.network.uses_flow else None
        cosines = self.network(_to_batch(image), _to_batch(spectrogram[..., None]), flow)[0].numpy()
        return (cosines - cosines.min()) / (np.ptp(cosines) or 1)

    def _compute_spectrogram(self, clip: Clip, time: float) -> np.ndarray:
        """A clip that is shorter than the network's input is looped."""
        sample_rate, seconds = AUDIO_FORMATS[self.network.uses_flow]
        start = max(min(time - seconds / 2, clip.end - seconds), clip.start)
        samples = np.resize(
            clip.sound(sample_rate, start, min(start + seconds, clip.end)), seconds * sample_rate
        )
        _, _, power = scipy.signal.spectrogram(samples.clip(-1, 1), sample_rate, nperseg=512, noverlap=274)
        return np.log(power + 1e-7) / 12


def _read_state(path: Path) -> dict[str, Any]:
    """Return the tensors without the key prefixes of DataParallel and Lightning."""
    checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    state = next((checkpoint[key] for key in STATE_KEYS if key in checkpoint), checkpoint)
    return {key.removeprefix("module.").removeprefix("model."): value for key, value in state.items()}


def _compute_flow(pixels: np.ndarray, next_pixels: np.ndarray) -> np.ndarray:
    """The authors store flow as 8-bit images, so their network has seen no negative or fractional motion."""
    first, second = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (pixels, next_pixels))
    flow = cv2.calcOpticalFlowFarneback(first, second, None, 0.5, 3, 15, 3, 5, 1.2, 0)
    return _resize_to_input(flow.round().clip(0, 255)) / 255


def _resize_to_input(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, (IMAGE_SIDE, IMAGE_SIDE), interpolation=cv2.INTER_AREA)


def _to_batch(image: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(image).float().permute(2, 0, 1)[None]
