"""Simultaneous sources, stored as a few slots a frame so that memory does not grow with the label count."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

SLOT_COUNT = 4  # sources in one frame
EMPTY_LABEL = ""
UNKNOWN_LABEL = "unknown"


@dataclass(frozen=True, eq=False)
class SourceSlots:
    """The sources of T frames. A label occurs at most once in a frame, in any slot."""

    labels: np.ndarray  # (T, SLOT_COUNT) str objects; EMPTY_LABEL in an unused slot
    activity: np.ndarray  # (T, SLOT_COUNT) float32 probability of being audible
    presence: np.ndarray  # (T, SLOT_COUNT) float32 probability of being audible and in view

    @classmethod
    def create_empty(cls, frame_count: int) -> Self:
        shape = (frame_count, SLOT_COUNT)
        labels = np.full(shape, EMPTY_LABEL, object)
        return cls(labels, np.zeros(shape, np.float32), np.zeros(shape, np.float32))

    @classmethod
    def from_sources(cls, labels: Sequence[str], activity: np.ndarray, presence: np.ndarray) -> Self:
        """Give each of S sources one slot, in the frames where its (T, S) `activity` is above 0."""
        slots = cls.create_empty(len(activity))
        slots.labels[:, : len(labels)] = labels
        slots.activity[:, : len(labels)] = activity
        slots.presence[:, : len(labels)] = presence
        slots.labels[slots.activity == 0] = EMPTY_LABEL
        return slots

    @classmethod
    def from_single_source(cls, label: str, activity: np.ndarray, presence: np.ndarray) -> Self:
        """Return the slots of one source's (T,) values."""
        return cls.from_sources([label], activity[:, None], presence[:, None])

    def rank_labels(self) -> list[str]:
        """Return the labels, strongest first: by their total activity plus their total presence."""
        is_used = self.labels != EMPTY_LABEL
        totals = Counter[str]()
        for label, value in zip(self.labels[is_used], (self.activity + self.presence)[is_used], strict=True):
            totals[label] += value.item()
        return [label for label, _ in totals.most_common()]

    def get_activity(self, label: str) -> np.ndarray:
        """Return the (T,) activity of `label`, which is 0 where it has no slot."""
        return (self.activity * (self.labels == label)).sum(1)

    def get_presence(self, label: str) -> np.ndarray:
        """Return the (T,) presence of `label`, which is 0 where it has no slot."""
        return (self.presence * (self.labels == label)).sum(1)


@dataclass(frozen=True, eq=False)
class Source:
    """One source of a `Localization`. Its arrays are built on each access.

    Attributes:
        label: A sound class such as "dog", "unknown", or the prompt.
    """

    label: str
    _slots: SourceSlots = field(repr=False)
    _union_maps: np.ndarray = field(repr=False)
    _owners: np.ndarray = field(repr=False)

    @property
    def activity(self) -> np.ndarray:
        """(T,) probability that the source is audible, whether or not it is in view."""
        return self._slots.get_activity(self.label)

    @property
    def present(self) -> np.ndarray:
        """(T,) probability that the source is audible and in view."""
        return self._slots.get_presence(self.label)

    @property
    def maps(self) -> np.ndarray:
        """(T, H, W) float32: the result's `maps` in the cells that belong to this source, and 0 elsewhere."""
        maps = np.zeros_like(self._union_maps)
        for index in np.flatnonzero((self._slots.labels == self.label).any(1)).tolist():
            maps[index] = self.get_map(index)
        return maps

    def get_map(self, index: int) -> np.ndarray:
        """Return `maps[index]` without building the other frames."""
        is_own_slot = self._slots.labels[index] == self.label
        return self._union_maps[index] * is_own_slot[self._owners[index]]
