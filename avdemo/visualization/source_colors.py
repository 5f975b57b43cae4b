"""A color for each source label, assigned while the frames stream in."""

from collections import Counter
from collections.abc import Mapping

import numpy as np

# Okabe and Ito's color-blind-safe palette, without black. Sky blue is first, since skin, fur and wood are
# close to its orange; the dark blue is last, since it is weak on dark video.
SOURCE_COLORS = ("#56b4e9", "#e69f00", "#cc79a7", "#f0e442", "#009e73", "#d55e00", "#0072b2")


class ColorAssigner:
    """Assigns a label its color at its first frame, and never changes it.

    A new label gets the least used color that no other label of its frame has. So colors repeat only after
    all are assigned, and those of the dominant sources repeat last.

    Attributes:
        colors: "#rrggbb" by label.
    """

    def __init__(self, initial_colors: Mapping[str, str] | None = None) -> None:
        self.colors = dict(initial_colors or {})
        self._usage = Counter(self.colors.values())

    def add_frames(self, labels: np.ndarray, presence: np.ndarray) -> None:
        """Process the next (T, slots) `labels`, which are "" in an empty slot, and their `presence`."""
        for frame_labels, frame_presence in zip(labels.tolist(), presence.tolist(), strict=True):
            for label, probability in zip(frame_labels, frame_presence, strict=True):
                if not label:
                    continue
                if label not in self.colors:
                    self.colors[label] = self._select_color(frame_labels)
                self._usage[self.colors[label]] += 1 + round(10 * probability)  # in view counts most

    def _select_color(self, frame_labels: list[str]) -> str:
        frame_colors = {self.colors.get(label) for label in frame_labels}
        return min(SOURCE_COLORS, key=lambda color: (color in frame_colors, self._usage[color]))


def parse_color(color: str) -> tuple[int, ...]:
    """Return the red, green and blue of "#rrggbb", each from 0 to 255."""
    return tuple(bytes.fromhex(color[1:]))
