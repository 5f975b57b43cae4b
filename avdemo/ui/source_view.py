"""The part of the player's view that shows Locate's sources, built one chunk at a time."""

import math
from collections.abc import Sequence

import numpy as np

from avdemo.core.signal import find_runs
from avdemo.features.base import get_analysis_rate
from avdemo.media import Clip
from avdemo.tasks.localization.pipeline import LocalizationChunk
from avdemo.tasks.localization.sources import EMPTY_LABEL
from avdemo.ui.player import OverlaySources, OverlayWriter
from avdemo.ui.session_files import create_output_directory
from avdemo.ui.view import SourceEntry, View
from avdemo.visualization.map_scales import MAP_SCALES
from avdemo.visualization.source_colors import ColorAssigner
from avdemo.visualization.source_labels import LabelTracker

MAX_TIME_BINS = 600  # bounds the size of a source's curves, whatever the clip's length
MIN_COUNTED_PROBABILITY = 0.5  # for a frame to count as active, or as in view


class SourceCurves:
    """One source's activity and presence, max-pooled into time bins so that short events stay visible."""

    def __init__(self) -> None:
        self._levels = np.zeros((MAX_TIME_BINS, 2), np.uint8)  # from 0 to 15
        self.frame_counts = np.zeros(2, int)  # active, and in view

    def add_frames(self, bin_indices: np.ndarray, probabilities: np.ndarray) -> None:
        """Add (n, 2) `probabilities` of being active and of being in view."""
        np.maximum.at(self._levels, bin_indices, (15 * probabilities).round().astype(np.uint8))
        self.frame_counts += (probabilities >= MIN_COUNTED_PROBABILITY).sum(0)

    def encode_segments(self, start: float, bin_seconds: float) -> list[tuple[float, str, str]]:
        """Return the runs of nonzero bins, as in `SourceEntry`."""
        activity, presence = (levels.tobytes().hex()[1::2] for levels in self._levels.T)
        return [
            (round(start + run.start * bin_seconds, 3), activity[run], presence[run])
            for run in find_runs(self._levels.any(1))
        ]


class SourceViewBuilder:
    """Stores the chunks of `clip` for the player, with the intermediate maps in `map_names`."""

    def __init__(self, clip: Clip, color_assigner: ColorAssigner, map_names: Sequence[str]) -> None:
        self._start = clip.start
        self._frame_rate = get_analysis_rate(clip)
        self._frames_per_bin = math.ceil((clip.duration * self._frame_rate + 1) / MAX_TIME_BINS)
        self._bin_seconds = self._frames_per_bin / self._frame_rate if clip.duration else 0
        self._frame_count = 0
        self._color_assigner = color_assigner
        self._label_tracker = LabelTracker()
        directory = create_output_directory()
        self._overlay_writer = OverlayWriter(directory)
        self._map_writers = {name: OverlayWriter(directory / name) for name in map_names}
        self._curves: dict[str, SourceCurves] = {}
        self._entries: dict[str, SourceEntry] = {}

    def add_chunk(self, chunk: LocalizationChunk) -> View:
        """Store the next chunk, and return the view's keys for all chunks so far."""
        slots = chunk.slots
        self._color_assigner.add_frames(slots.labels, slots.presence)
        bin_indices = (self._frame_count + np.arange(len(chunk.times))) // self._frames_per_bin
        self._frame_count += len(chunk.times)
        probabilities = np.dstack([slots.activity, slots.presence])
        source_indices = np.full(slots.labels.shape, -1)
        for label in dict.fromkeys(slots.labels[slots.labels != EMPTY_LABEL]):
            frames, slot_indices = np.nonzero(slots.labels == label)
            self._update_entry(label, bin_indices[frames], probabilities[frames, slot_indices])
            source_indices[frames, slot_indices] = list(self._entries).index(label)
        anchors = self._label_tracker.compute_anchors(chunk.times, slots.labels, chunk.maps, chunk.owners)
        sources = OverlaySources(source_indices, anchors, chunk.owners)
        overlay = self._overlay_writer.add_chunk(chunk.times, chunk.maps, chunk.flow, sources)
        map_overlays = {}
        for name, writer in self._map_writers.items():
            values = MAP_SCALES[name].normalize_values(getattr(chunk.intermediate_maps, name))
            map_overlays[name] = writer.add_chunk(chunk.intermediate_maps.times, values)
            map_overlays[name]["end_time"] = overlay["end_time"]
        return View(
            overlay=overlay,
            sources=list(self._entries.values()),
            source_bin_seconds=self._bin_seconds,
            intermediate_maps=map_overlays,
        )

    def _update_entry(self, label: str, bin_indices: np.ndarray, probabilities: np.ndarray) -> None:
        curves = self._curves.setdefault(label, SourceCurves())
        curves.add_frames(bin_indices, probabilities)
        active_seconds, in_view_seconds = (curves.frame_counts / self._frame_rate).round(2).tolist()
        self._entries[label] = SourceEntry(
            label=label,
            color=self._color_assigner.colors[label],
            active_seconds=active_seconds,
            in_view_seconds=in_view_seconds,
            segments=curves.encode_segments(self._start, self._bin_seconds),
        )
