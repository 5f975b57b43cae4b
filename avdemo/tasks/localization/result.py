"""What `localize` returns, and how it is saved."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.media import Clip, PathLike
from avdemo.media.video_decoder import TIMESTAMP_TOLERANCE_SECONDS
from avdemo.progress import Progress, ignore_progress
from avdemo.results.description import append_audio_track
from avdemo.results.manifest import Summary
from avdemo.results.notebook import NotebookResult, Record, write_preview
from avdemo.results.writer import ResultWriter
from avdemo.tasks.localization import export
from avdemo.tasks.localization.boxes import Box, find_boxes
from avdemo.tasks.localization.intermediate_maps import IntermediateMaps
from avdemo.tasks.localization.sound_spans import SoundSpan, describe_localization
from avdemo.tasks.localization.sources import Source, SourceSlots
from avdemo.visualization.overlay import Look
from avdemo.visualization.timeline import Lane, plot_timeline

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True, eq=False)
class Localization(NotebookResult):
    """Where a clip's sound comes from, at each of T frames. Grids cover the whole upright frame.

    Attributes:
        times: (T,) seconds on the source's clock. Above 31 frames a second, every second or later frame is
            used; below 5, frames repeat.
        maps: (T, H, W) float32 heatmaps of about 2,300 cells, from 0 to 1 on one scale for all clips.
            They are the union of the maps of `sources`.
        present: (T,) probability that something is audible and in view.
        flow: (T, H/2, W/2, 2) float16 motion right and down, without the camera's, in lengths of the longer
            side a second.
        cuts: The times at which a new shot starts.
        heard: Spans in which one source is audible, each with `start`, `end`, `label` and `in_view`. Those of
            different sources may overlap.
        intermediate_maps: The `appearance`, `flow_attention`, `synchrony` and `trimap` of the strongest
            source at its own `times`, two a second, each (N, H/2, W/2).
    """

    clip: Clip
    method: str
    prompt: str | None
    times: np.ndarray = field(repr=False)
    maps: np.ndarray = field(repr=False)
    present: np.ndarray = field(repr=False)
    flow: np.ndarray = field(repr=False)
    cuts: tuple[float, ...]
    heard: tuple[SoundSpan, ...]
    made_with: dict[str, Any] = field(repr=False)
    slots: SourceSlots = field(repr=False)
    owners: np.ndarray = field(repr=False)  # (T, H, W) uint8: the index in `slots` of each cell's source
    intermediate_maps: IntermediateMaps = field(repr=False)
    synchrony: bool = True
    narrow: bool = False

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        """Strongest first, each with `label`, (T,) `activity` and `present`, and (T, H, W) `maps`."""
        return tuple(Source(label, self.slots, self.maps, self.owners) for label in self.slots.rank_labels())

    def describe(self) -> str:
        """Return the result in a sentence or two."""
        description = describe_localization(self.heard, self.present, self.prompt, self.narrow)
        return append_audio_track(description, self.clip)

    def index_at(self, time: float) -> int:
        """Return the index of the frame that is on screen at `time`."""
        return max(int(np.searchsorted(self.times, time + TIMESTAMP_TOLERANCE_SECONDS)) - 1, 0)

    def boxes(self, index: int, threshold: float = Look.threshold, source: str | None = None) -> list[Box]:
        """Return a box around each region of frame `index` that reaches `threshold`, by descending `heat`.

        Each has `left`, `top`, `right` and `bottom` in pixels, and its maximum as `heat`. With a label as
        `source`, only that source's regions count.
        """
        heatmap = self.maps[index] if source is None else self._get_source(source).get_map(index)
        return find_boxes(heatmap, threshold, (self.clip.width, self.clip.height))

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of each source's `present` curve, over its `heard` spans."""
        lanes = [
            Lane(
                source.label,
                [(span.start, span.end) for span in self.heard if span.label == source.label],
                (self.times, source.present),
            )
            for source in self.sources
        ]
        return plot_timeline(self.describe(), self.clip.start, self.clip.end, lanes)

    def to_records(self) -> list[Record]:
        """Return `heard` as dictionaries."""
        return [
            {"start": span.start, "end": span.end, "label": span.label, "in_view": span.in_view}
            for span in self.heard
        ]

    @validate_arguments
    def save(
        self,
        folder: PathLike,
        look: Look = Look(),
        *,
        overlay: bool = True,
        overwrite: bool = False,
        progress: Progress = ignore_progress,
    ) -> list[Path]:
        """Write overlay.mp4 (overlay.png for a photo without audio), maps.npz, boxes.json and result.json.

        Args:
            folder: The output directory.
            look: What the overlay shows, and the threshold of outlines and boxes.
            overlay: False omits the overlay.
            overwrite: Whether to replace a different result of this task in `folder`.
            progress: Called with the completed fraction.

        Returns:
            The paths that were written.

        Raises:
            InputError: `look.source` is not the label of a source.
        """
        writer = ResultWriter(folder, "localize", self.clip, overwrite=overwrite)
        self.write_files(writer, look, overlay, progress)
        return writer.commit_files(self.to_summary(look))

    def write_files(self, writer: ResultWriter, look: Look, overlay: bool, progress: Progress) -> None:
        if look.source is not None:
            self._get_source(look.source)
        if overlay:
            name = "overlay.mp4" if self.clip.duration else "overlay.png"
            writer.add_file(name, lambda path: export.write_overlay(path, self, look, progress))
        writer.add_arrays("maps.npz", **export.collect_arrays(self))
        writer.add_json("boxes.json", export.summarize_boxes(self, look.threshold))

    def to_summary(self, look: Look) -> Summary:
        colors = export.assign_colors(self, look)
        return {
            "method": self.method,
            "made_with": self.made_with,
            "settings": {
                "prompt": self.prompt,
                "narrow": self.narrow,
                "synchrony": self.synchrony,
                "layers": look.layers,
                "opacity": look.opacity,
                "threshold": look.threshold,
                "source": look.source,
                "intermediate_map": look.intermediate_map,
            },
            "seed": None,  # nothing in this task is random
            "sources": [{"label": source.label, "color": colors[source.label]} for source in self.sources],
            "heard": self.to_records(),
            "cuts": self.cuts,
        }

    def _get_source(self, label: str) -> Source:
        for source in self.sources:
            if source.label == label:
                return source
        labels = [source.label for source in self.sources]
        raise InputError(f"source must be one of this result's labels, {labels}, got {label!r}.")

    def _write_previews(self, output_directory: Path) -> None:
        write_preview(output_directory / "overlay", self.clip, export.create_draw_callback(self, Look()))
