"""The color scales of Locate's intermediate maps. Each is the same for all clips."""

from dataclasses import dataclass

import cv2
import numpy as np

_LEVELS = np.arange(256)
_BLUE = (0, 90, 200)
_YELLOW = (255, 215, 40)


@dataclass(frozen=True, eq=False)
class MapScale:
    title: str
    value_range: tuple[float, float]  # the values of levels 0 and 255
    end_labels: tuple[str, str]  # of the legend
    colors: np.ndarray  # (256, 4) uint8 RGBA by level, at an opacity of 1

    def normalize_values(self, values: np.ndarray) -> np.ndarray:
        """Map `value_range` to float32 from 0 to 1, and clip."""
        minimum, maximum = self.value_range
        return ((values.astype(np.float32) - minimum) / (maximum - minimum)).clip(0, 1)


def _create_sequential_colors() -> np.ndarray:
    viridis = cv2.applyColorMap(_LEVELS.astype(np.uint8)[None], cv2.COLORMAP_VIRIDIS)[0, :, ::-1]
    return np.column_stack([viridis, np.full(256, 255, np.uint8)])


def _create_diverging_colors(alpha: np.ndarray) -> np.ndarray:
    """Return blue below the middle level and yellow above it, with (256,) `alpha` from 0 to 1."""
    rgb = np.where(_LEVELS[:, None] < 128, _BLUE, _YELLOW)
    return np.column_stack([rgb, 255 * alpha]).round().astype(np.uint8)


_MAGNITUDES = np.abs(np.linspace(-1, 1, 256))
MAP_SCALES = {
    "appearance": MapScale(
        "Appearance", (-0.05, 0.2), ("-0.05", "0.2 · cosine"), _create_sequential_colors()
    ),
    "flow_attention": MapScale(
        "Flow attention",
        (-0.1, 0.1),
        ("-0.1", "+0.1 · change of the cosine"),
        _create_diverging_colors(_MAGNITUDES),
    ),
    "synchrony": MapScale("Synchrony", (0, 0.6), ("0", "0.6 · correlation"), _create_sequential_colors()),
    "trimap": MapScale(
        "Tri-map", (-1, 1), ("negative", "positive"), _create_diverging_colors(_MAGNITUDES > 0.5)
    ),
}
"""By the name of the attribute of `IntermediateMaps`."""
