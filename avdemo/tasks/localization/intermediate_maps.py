"""The maps from which a heatmap is made, sampled sparsely for inspection."""

from dataclasses import dataclass, fields, replace
from typing import Self

import cv2
import numpy as np

from avdemo.media import Clip
from avdemo.media.borders import uncrop_maps
from avdemo.tasks.localization.trimap import (
    COSINE_GAIN,
    COSINE_OFFSET,
    NEGATIVE_THRESHOLD,
    POSITIVE_THRESHOLD,
)

SAMPLE_RATE_HZ = 2


@dataclass(frozen=True, eq=False)
class IntermediateMaps:
    """The cues of the strongest source at N times, two a second, as (N, H/2, W/2) maps of the whole frame.

    Attributes:
        times: (N,) seconds; a subset of the result's `times`.
        appearance: The float16 cosine between the query and the nearest keyframe's patches.
        flow_attention: The float16 change of that cosine by the flow attention; 0 for LVS.
        synchrony: The float16 correlation of motion with the audio, from 0 to 1; 0 if it is switched off.
        trimap: The int8 regions of the training loss: 1 for positive, -1 for negative and 0 for ignored.
    """

    times: np.ndarray
    appearance: np.ndarray
    flow_attention: np.ndarray
    synchrony: np.ndarray
    trimap: np.ndarray

    @classmethod
    def from_cosines(
        cls, times: np.ndarray, appearance: np.ndarray, attended: np.ndarray, synchrony: np.ndarray
    ) -> Self:
        """Resize (N, h, w) cosines without and with the flow attention to the grid of `synchrony`."""
        size = synchrony.shape[:0:-1]
        appearance = np.stack([cv2.resize(grid, size) for grid in appearance])
        attended = np.stack([cv2.resize(grid, size) for grid in attended])
        similarity = COSINE_OFFSET + COSINE_GAIN * attended
        return cls(
            times=times,
            appearance=appearance.astype(np.float16),
            flow_attention=(attended - appearance).astype(np.float16),
            synchrony=synchrony.astype(np.float16),
            trimap=(similarity > POSITIVE_THRESHOLD).astype(np.int8) - (similarity < NEGATIVE_THRESHOLD),
        )

    def uncrop_to_frame(self, content: Clip, size: tuple[int, int]) -> Self:
        """Return the maps of the cropped clip `content` on the whole frame's grid of (columns, rows)."""
        names = [field.name for field in fields(self) if field.name != "times"]
        return replace(self, **{name: uncrop_maps(getattr(self, name), content, size) for name in names})


def select_sample_indices(times: np.ndarray) -> np.ndarray:
    """Return the index of the first of `times` in each interval of the sampling grid."""
    return np.unique(np.floor(times * SAMPLE_RATE_HZ), return_index=True)[1]
