"""The result of `track_speakers`, and its files."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from avdemo.core.validation import validate_arguments
from avdemo.features.active_speaker import SPEAKING_THRESHOLD
from avdemo.media import Clip, Frame, PathLike, write_video
from avdemo.models.lip_sync import MOUTH_FRAME_RATE
from avdemo.progress import Progress, ignore_progress
from avdemo.results.description import append_audio_track
from avdemo.results.manifest import Summary
from avdemo.results.notebook import NotebookResult, Record, write_preview
from avdemo.results.text_formats import write_vtt
from avdemo.results.writer import ResultWriter
from avdemo.visualization.face_boxes import draw_face_box
from avdemo.visualization.timeline import Lane, plot_timeline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FRAME_SECONDS = 1 / MOUTH_FRAME_RATE
MAX_TURN_PAUSE_SECONDS = 0.5
MIN_TURN_SECONDS = 0.2
MAX_DESCRIBED_SPEAKERS = 5


class SpeakerTurn(NamedTuple):
    start: float
    end: float
    label: str


@dataclass(frozen=True, eq=False)
class SpeakerTrack:
    """One person, in every shot that shows their face.

    Attributes:
        label: "person 1", "person 2" and so on, in order of appearance.
        times: (T,) seconds on the source's clock, 25 a second while the face is visible.
        boxes: (T, 4) left, top, right and bottom, in fractions of the upright frame.
        speaking: (T,) probability that this person is speaking.
    """

    label: str
    times: np.ndarray = field(repr=False)
    boxes: np.ndarray = field(repr=False)
    speaking: np.ndarray = field(repr=False)

    def list_turns(self) -> list[SpeakerTurn]:
        """Return the `start`, `end` and `label` of each span of speech, which bridges pauses of 0.5 s."""
        times = self.times[self.speaking > SPEAKING_THRESHOLD]
        runs = np.split(times, np.flatnonzero(np.diff(times) > MAX_TURN_PAUSE_SECONDS + FRAME_SECONDS) + 1)
        return [
            SpeakerTurn(round(float(run[0]), 3), round(float(run[-1]) + FRAME_SECONDS, 3), self.label)
            for run in runs
            if len(run) * FRAME_SECONDS >= MIN_TURN_SECONDS
        ]


@dataclass(frozen=True, eq=False)
class Speakers(NotebookResult):
    """The people whose faces a video shows.

    Attributes:
        clip: The clip that was analysed.
        tracks: One for each person, in order of appearance.
        made_with: The digest of each model.
    """

    clip: Clip
    tracks: list[SpeakerTrack]
    made_with: dict[str, Any] = field(repr=False)

    @property
    def turns(self) -> list[SpeakerTurn]:
        """Every person's spans of speech by time, each with `start`, `end` and `label`."""
        return sorted(turn for track in self.tracks for turn in track.list_turns())

    def describe(self) -> str:
        """Return the number of people, and for how long those who speak most do so."""
        if not self.tracks:
            return "No face was found."
        description = (
            "1 person is in view." if len(self.tracks) == 1 else f"{len(self.tracks)} people are in view."
        )
        if not self.clip.has_audio:
            return f"{description} The clip has no audio."
        seconds = {
            track.label: sum(turn.end - turn.start for turn in track.list_turns()) for track in self.tracks
        }
        labels = sorted((label for label in seconds if seconds[label]), key=lambda label: -seconds[label])
        phrases = [f"{label} for {seconds[label]:.1f} s" for label in labels[:MAX_DESCRIBED_SPEAKERS]]
        if len(labels) > MAX_DESCRIBED_SPEAKERS:
            phrases.append(f"and {len(labels) - MAX_DESCRIBED_SPEAKERS} more")
        speech = f"Speaking: {', '.join(phrases)}." if phrases else "Nobody in view is speaking."
        return append_audio_track(f"{description} {speech}", self.clip)

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of each person's turns and speaking probability."""
        lanes = [
            Lane(
                track.label,
                [(turn.start, turn.end) for turn in track.list_turns()],
                (track.times, track.speaking),
            )
            for track in self.tracks
        ]
        return plot_timeline(self.describe(), self.clip.start, self.clip.end, lanes)

    def to_records(self) -> list[Record]:
        """Return `turns` as dictionaries."""
        return [turn._asdict() for turn in self.turns]

    @validate_arguments
    def save(
        self,
        folder: PathLike,
        *,
        overlay: bool = True,
        overwrite: bool = False,
        progress: Progress = ignore_progress,
    ) -> list[Path]:
        """Write the tracks as JSON, the turns as CSV and WebVTT, a video with the boxes, and result.json.

        Args:
            folder: The output directory, which is created if necessary.
            overlay: Whether to write speakers.mp4, the video with a box on each face.
            overwrite: Whether to replace files that belong to another result.
            progress: Called with the fraction of the video that is written.

        Returns:
            The paths of the written files, with result.json last.

        Raises:
            InputError: `folder` cannot be written, or has another result and `overwrite` is False.
        """
        writer = ResultWriter(folder, "speakers", self.clip, overwrite=overwrite)
        if overlay:
            writer.add_file(
                "speakers.mp4",
                lambda path: write_video(path, self.clip, draw=self._draw_frame, progress=progress),
            )
        writer.add_json("tracks.json", {"tracks": [_serialize_track(track) for track in self.tracks]})
        writer.add_csv("turns.csv", SpeakerTurn._fields, self.turns)
        writer.add_file("turns.vtt", lambda path: write_vtt(path, self.turns))
        return writer.commit_files(self.to_summary())

    def to_summary(self) -> Summary:
        return {
            "method": "lip-sync",
            "made_with": self.made_with,
            "settings": {},
            "seed": None,  # nothing in this task is random
            "people": [track.label for track in self.tracks],
            "turns": self.to_records(),
        }

    def _draw_frame(self, frame: Frame) -> np.ndarray:
        pixels = frame.pixels.copy()
        for track in self.tracks:
            index = min(np.searchsorted(track.times, frame.time - FRAME_SECONDS / 2), len(track.times) - 1)
            if abs(track.times[index] - frame.time) < 0.99 * FRAME_SECONDS:
                draw_face_box(
                    pixels, track.boxes[index], track.label, track.speaking[index] > SPEAKING_THRESHOLD
                )
        return pixels

    def _write_previews(self, output_directory: Path) -> None:
        write_preview(output_directory / "speakers", self.clip, self._draw_frame)


def _serialize_track(track: SpeakerTrack) -> dict[str, Any]:
    return {
        "label": track.label,
        "times": track.times.round(3).tolist(),
        "boxes": track.boxes.astype(float).round(4).tolist(),
        "speaking": track.speaking.astype(float).round(3).tolist(),
    }
