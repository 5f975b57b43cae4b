"""The result of `split_events`, and its files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from avdemo.core.validation import validate_arguments
from avdemo.features.shot_detection import Shot
from avdemo.media import Clip, PathLike, write_picture
from avdemo.models.uboco import EventEncoder
from avdemo.results.edl import write_edl
from avdemo.results.manifest import Summary
from avdemo.results.notebook import NotebookResult, Record, write_preview
from avdemo.results.text_formats import write_vtt
from avdemo.results.writer import ResultWriter
from avdemo.visualization.similarity_matrix import draw_similarity_matrix
from avdemo.visualization.timeline import Lane, plot_timeline

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Event:
    """One chapter of a video.

    Attributes:
        start: Seconds on the source's clock.
        end: Seconds on the source's clock.
        thumbnail: The bytes of a JPEG file of the keyframe at its middle.
        title: Plain text about what is seen or said. Empty if nothing fits.
    """

    start: float
    end: float
    thumbnail: bytes = field(repr=False)
    title: str


@dataclass(frozen=True, eq=False)
class Events(NotebookResult):
    """A video's chapters and shots.

    Attributes:
        clip: The clip that was split.
        sensitivity: The argument of `split_events`.
        events: In order of time and covering the clip, each with `start`, `end`, `title` and `thumbnail`.
        matrix: (256, 256) the temporal self-similarity matrix: cosines between equal steps of the clip.
        made_with: The encoder, its precision, and the digests of the models.
        shots: In order of time and covering the clip, each with `start`, `end`, the `transition` that begins
            it ("cut", "fade", "dissolve", or None for the first) and that transition's `transition_span`.
        titles: The argument of `split_events`.
    """

    clip: Clip
    sensitivity: float
    events: list[Event]
    matrix: np.ndarray = field(repr=False)
    made_with: dict[str, Any] = field(repr=False)
    shots: list[Shot] = field(repr=False)
    titles: str

    @property
    def boundaries(self) -> list[float]:
        """The start of every event but the first, in seconds on the source's clock."""
        return [event.start for event in self.events[1:]]

    def describe(self) -> str:
        """Return a sentence with the numbers of events and shots."""
        shot_text = f"{len(self.shots)} shots" if len(self.shots) > 1 else "one shot"
        if self.boundaries:
            return f"{len(self.events)} events in {shot_text}."
        return f"One event in {shot_text}: no clear change of scene."

    def draw_matrix(self) -> np.ndarray:
        """Return an RGB image of `matrix`, with a square around each event."""
        fractions = [(time - self.clip.start) / self.clip.duration for time in self.boundaries]
        return draw_similarity_matrix(self.matrix, fractions)

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of the events and the shots over time."""
        lanes = [
            Lane("Events", [(event.start, event.end) for event in self.events]),
            Lane("Shots", [(shot.start, shot.end) for shot in self.shots]),
        ]
        return plot_timeline(self.describe(), self.clip.start, self.clip.end, lanes)

    def to_records(self) -> list[Record]:
        """Return each event's `start`, `end` and `title` as a dictionary."""
        return [{"start": event.start, "end": event.end, "title": event.title} for event in self.events]

    @validate_arguments
    def save(self, folder: PathLike, *, overwrite: bool = False) -> list[Path]:
        """Write the events as CSV, WebVTT and EDL, their thumbnails, the shots, the matrix, and result.json.

        Args:
            folder: The output directory, which is created if necessary.
            overwrite: Whether to replace files that belong to another result.

        Returns:
            The paths of the written files, with result.json last.

        Raises:
            InputError: `folder` cannot be written, or has another result and `overwrite` is False.
        """
        writer = ResultWriter(folder, "events", self.clip, overwrite=overwrite)
        self.write_files(writer)
        return writer.commit_files(self.to_summary())

    def write_files(self, writer: ResultWriter) -> None:
        chapters = [
            (
                event.start,
                event.end,
                f"Chapter {number}: {event.title}" if event.title else f"Chapter {number}",
            )
            for number, event in enumerate(self.events, 1)
        ]
        rows = [(round(start, 3), round(end, 3), name) for start, end, name in chapters]
        writer.add_csv("events.csv", ["start", "end", "name"], rows)
        writer.add_file("events.vtt", lambda path: write_vtt(path, chapters))
        cuts = [(self.clip, *chapter) for chapter in chapters]
        writer.add_file("events.edl", lambda path: write_edl(path, self.clip.name, cuts))
        self._write_shots(writer)
        writer.add_file("matrix.png", lambda path: write_picture(path, self.draw_matrix()))
        step_edges = np.linspace(self.clip.start, self.clip.end, len(self.matrix) + 1)
        writer.add_arrays("matrix.npz", matrix=self.matrix, edges=step_edges)
        for number, event in enumerate(self.events, 1):
            writer.add_bytes(f"chapter-{number:03}.jpg", event.thumbnail)

    def to_summary(self) -> Summary:
        return {
            "method": EventEncoder.model_type,
            "made_with": self.made_with,
            "settings": {"sensitivity": self.sensitivity, "titles": self.titles},
            "seed": None,  # nothing in this task is random
            "boundaries": self.boundaries,
            "events": self.to_records(),
            "shots": [
                {
                    "start": shot.start,
                    "end": shot.end,
                    "transition": shot.transition and str(shot.transition),
                    "transition_span": list(shot.transition_span),
                }
                for shot in self.shots
            ],
        }

    def _write_shots(self, writer: ResultWriter) -> None:
        rows = [(round(shot.start, 3), round(shot.end, 3), shot.transition or "") for shot in self.shots]
        writer.add_csv("shots.csv", ["start", "end", "transition"], rows)
        cuts = [
            (self.clip, shot.start, shot.end, f"Shot {number}") for number, shot in enumerate(self.shots, 1)
        ]
        writer.add_file("shots.edl", lambda path: write_edl(path, self.clip.name, cuts))

    def _write_previews(self, output_directory: Path) -> None:
        write_preview(output_directory / "clip", self.clip)
