"""`Sphere`, the result of `map_sphere`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.media import Clip, PathLike
from avdemo.media.ambisonics import AmbisonicTrack, Convention
from avdemo.media.equirectangular import Panorama
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.media.spherical_writer import write_ambisonics, write_spherical_video
from avdemo.progress import Progress, ignore_progress
from avdemo.results.description import append_audio_track
from avdemo.results.manifest import Summary
from avdemo.results.notebook import NotebookResult, Record, write_preview
from avdemo.results.writer import ResultWriter
from avdemo.tasks.spatial.beamforming import compute_beam_weights
from avdemo.tasks.spatial.geometry import angles_to_vectors, build_ambisonic_yaw
from avdemo.tasks.spatial.model import AvsaModel, Stage
from avdemo.tasks.spatial.source_map import SpatialSource
from avdemo.tasks.spatial.visual_features import render_perspective_view
from avdemo.tasks.spatial.yaw import YAW_ANGLES, YAW_TOLERANCE_DEGREES, ZERO_YAW_INDEX, YawPosterior
from avdemo.visualization.spatial import write_sphere_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_ROTATION_CONFIDENCE = 0.7
FIGURE_PANORAMA_SIZE = 1600, 800
THUMBNAIL_FOV_DEGREES = 60.0, 46.8
THUMBNAIL_SIZE = 160, 120
MAX_DESCRIBED_SOURCES = 3
CSV_COLUMNS = ("name", "azimuth", "elevation", "level", "corrected_azimuth")


class Viewpoint(NamedTuple):
    """A direction in the sound field as recorded.

    Attributes:
        azimuth: Degrees, positive to the left.
        elevation: Degrees, positive upwards.
        name: The sound class, or None if no source is there.
    """

    azimuth: float
    elevation: float
    name: str | None


class Comparison(NamedTuple):
    """AVSA's output for one window of up to 4 s.

    Attributes:
        start: Seconds in the source file.
        end: Seconds in the source file.
        viewpoints: The window's sources, followed by the directions farthest from them; K = 4 in total.
        matches: (turns, K, K) the probability of each viewpoint's image (last axis) given each one's audio,
            after the sound field is rotated by each of `Sphere.turns`.
    """

    start: float
    end: float
    viewpoints: list[Viewpoint]
    matches: np.ndarray


@dataclass(frozen=True, eq=False)
class Sphere(NotebookResult):
    """The sound sources of a 360° clip, and the yaw of its sound field.

    Attributes:
        clip: The analysed clip.
        times: (T,) the start of each map in seconds, 0.1 s apart.
        maps: (T, 36, 72) direct sound energy over the panorama: 1 at the clip's peak, and 0 at 30 dB below.
        sources: At most six, strongest first.
        inverse_covariance: (4, 4) of the AmbiX channels, regularized, from which `beam` is computed.
        misread: Whether the channel levels fit the other convention. If so, `rotation` is None.
        comparisons: One for each analysed window; at most twelve.
        turns: (72,) the candidate yaws, in degrees to the left from -180 to 175.
        by_turn: (72,) the probability that each of `turns` aligns the sound field. The remainder to 1 is the
            probability that no source is visible.
        stage: The AVSA stage that was used.
        panorama: The clip's frames, with their stereoscopic layout.
        track: The clip's ambisonic track, with its convention.
        made_with: The encoders, their precision and the digests of the weights.
    """

    clip: Clip
    times: np.ndarray = field(repr=False)
    maps: np.ndarray = field(repr=False)
    sources: list[SpatialSource]
    inverse_covariance: np.ndarray = field(repr=False)
    misread: bool
    comparisons: list[Comparison] = field(repr=False)
    by_turn: np.ndarray = field(repr=False)
    stage: Stage
    panorama: Panorama = field(repr=False)
    track: AmbisonicTrack = field(repr=False)
    made_with: dict[str, Any] = field(repr=False)

    turns = YAW_ANGLES

    @property
    def likeliest_rotation(self) -> float:
        """Degrees by which the sources are heard to the left of where they are seen, at any confidence."""
        return round(0.0 - YawPosterior(self.by_turn).estimate_yaw().degrees, 1)

    @property
    def confidence(self) -> float:
        """The probability that `likeliest_rotation` is correct within 15°."""
        return 0.0 if self.misread else YawPosterior(self.by_turn).estimate_yaw().confidence

    @property
    def rotation(self) -> float | None:
        """`likeliest_rotation`, or None if `confidence` is below 0.7."""
        return self.likeliest_rotation if self.confidence >= MIN_ROTATION_CONFIDENCE else None

    @property
    def correction(self) -> float:
        """The degrees that `save` undoes by default: `rotation` if it exceeds 15°, and otherwise 0."""
        return self.rotation if self.rotation and abs(self.rotation) > YAW_TOLERANCE_DEGREES else 0.0

    @property
    def lining_up(self) -> np.ndarray:
        """(72,) the probability that the sound field is aligned after each of `turns`, for a prior of 0.5."""
        return YawPosterior(self.by_turn).compute_alignment_probabilities()

    @property
    def probability(self) -> float:
        """The probability that the sound field is aligned as recorded."""
        return self.lining_up[ZERO_YAW_INDEX].item()

    @property
    def headline(self) -> str:
        """The alignment in a few words."""
        if self.rotation is None:
            return "Not sure"
        return f"Turned {format_yaw(self.rotation)}" if self.correction else "It lines up"

    @validate_arguments
    def beam(self, azimuth: float, elevation: float = 0.0, rate: int = OUTPUT_SAMPLE_RATE) -> np.ndarray:
        """Extract the audio from one direction with an MVDR beamformer.

        Args:
            azimuth: Degrees in the sound field as recorded, positive to the left.
            elevation: Degrees, positive upwards.
            rate: The sample rate in Hz.

        Returns:
            (n,) float32 samples.
        """
        weights = compute_beam_weights(self.inverse_covariance, angles_to_vectors(azimuth, elevation))
        return np.concatenate([weights @ block for block in self.track.iter_blocks(rate)])

    def describe(self) -> str:
        """Return the sources and the alignment in a few sentences."""
        return append_audio_track(self._describe_sound_field(), self.track.clip)

    def plot(self) -> "Figure":
        """Return the figure of sphere.png, for the sound field as recorded, as a Matplotlib figure."""
        return self._write_figure([], 0.0)

    def to_records(self) -> list[Record]:
        """Return the rows of sources.csv as dictionaries."""
        return self._summarize_sources(self.correction)

    @validate_arguments
    def save(
        self,
        folder: PathLike,
        rotation: float | None = None,
        progress: Progress = ignore_progress,
        *,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write sphere.png, sources.csv, sphere.npz, corrected.mp4 if there is a correction, and result.json.

        If the audio is a separate file, corrected.wav is written with corrected.mp4.

        Args:
            folder: The output directory, which is created if necessary.
            rotation: Degrees to undo instead of `correction`. With any value, even 0, the video is written.
            progress: Called with the completed fraction, from 0 to 1.
            overwrite: Whether to replace a different result of this task in `folder`.

        Returns:
            The paths of the files.

        Raises:
            InputError: `rotation` is not finite, or `folder` is unwritable or has conflicting files.
        """
        if rotation is None:
            rotation = self.correction or None
        elif not np.isfinite(rotation):
            raise InputError(f"rotation must be a finite number of degrees, got {rotation}.")
        writer = ResultWriter(folder, "spatial", self.track.clip, overwrite=overwrite)
        self.write_files(writer, rotation, progress)
        return writer.commit_files(self.to_summary(rotation))

    def write_files(self, writer: ResultWriter, rotation: float | None, progress: Progress) -> None:
        """Add every file of `save` but result.json to `writer`."""
        yaw_degrees = -(rotation or 0)
        writer.add_file("sphere.png", lambda path: self._write_figure([path], yaw_degrees))
        rows = [[source[column] for column in CSV_COLUMNS] for source in self._summarize_sources(rotation)]
        writer.add_csv("sources.csv", CSV_COLUMNS, rows)
        writer.add_arrays(
            "sphere.npz", times=self.times, maps=self.maps, turns=self.turns, by_turn=self.by_turn
        )
        if rotation is None:
            return
        writer.add_file(
            "corrected.mp4",
            lambda path: write_spherical_video(
                path, self.panorama, self._iter_rotated_blocks(yaw_degrees), progress
            ),
        )
        if self.clip.require_audio().path != self.clip.path:
            writer.add_file(
                "corrected.wav", lambda path: write_ambisonics(path, self._iter_rotated_blocks(yaw_degrees))
            )

    def to_summary(self, rotation: float | None) -> Summary:
        """Return this task's fields of result.json."""
        return {
            "method": AvsaModel.model_type,
            "made_with": self.made_with,
            "settings": {"convention": self.track.convention, "stage": self.stage, "corrected_by": rotation},
            "seed": None,  # nothing in this task is random
            "probability": self.probability,
            "rotation": self.rotation,
            "likeliest_rotation": self.likeliest_rotation,
            "confidence": self.confidence,
            "misread": self.misread,
            "sources": self._summarize_sources(rotation),
        }

    def _describe_sound_field(self) -> str:
        sources_text = self._describe_sources()
        if self.misread:
            other_convention = "FuMa" if self.track.convention is Convention.ambix else "AmbiX"
            return (
                f"The channels' levels fit {other_convention}, so the directions are in doubt; "
                f"choose {other_convention}. {sources_text}"
            )
        if self.rotation is None:
            return f"{sources_text} Whether the sound lines up is unsure: nothing in the picture settles it."
        if not self.correction:
            return f"{sources_text} The sound lines up with the picture, within {YAW_TOLERANCE_DEGREES}°."
        return f"{sources_text} The sound field is turned {format_yaw(self.rotation)} of the picture."

    def _describe_sources(self) -> str:
        if not self.sources:
            return "No sound has a clear direction."
        phrases = [
            f"{source.name} {_format_direction(source)}" for source in self.sources[:MAX_DESCRIBED_SOURCES]
        ]
        if len(self.sources) > MAX_DESCRIBED_SOURCES:
            phrases.append(f"and {len(self.sources) - MAX_DESCRIBED_SOURCES} more")
        return f"Heard: {', '.join(phrases)}."

    def _summarize_sources(self, rotation: float | None) -> list[Summary]:
        """`azimuth` is the direction as recorded, and `corrected_azimuth` the one in corrected.mp4."""
        return [
            {
                "name": source.name,
                "azimuth": source.azimuth,
                "elevation": source.elevation,
                "level": source.level,
                "corrected_azimuth": round(math.remainder(source.azimuth - (rotation or 0), 360), 1),
            }
            for source in self.sources
        ]

    def _iter_rotated_blocks(self, yaw_degrees: float) -> Iterator[np.ndarray]:
        matrix = build_ambisonic_yaw(yaw_degrees)
        blocks = self.track.iter_blocks(OUTPUT_SAMPLE_RATE, 0, self.clip.source_duration)
        return (matrix @ block for block in blocks)

    def _write_figure(self, paths: list[Path], yaw_degrees: float) -> "Figure":
        comparison = self.comparisons[0] if self.comparisons else None
        time = (comparison.start + comparison.end) / 2 if comparison else self.clip.start
        frame = next(self.panorama.iter_frames(self.clip.fps or 1, FIGURE_PANORAMA_SIZE, time, time))
        return write_sphere_figure(
            paths,
            self.describe(),
            frame,
            self.maps.max(0),
            [(source.azimuth, source.elevation, source.name) for source in self.sources],
            (self.turns, self.lining_up),
            _build_matrix_rows(comparison, frame) if comparison else [],
            yaw_degrees=yaw_degrees,
        )

    def _write_previews(self, output_directory: Path) -> None:
        write_preview(output_directory / "panorama", self.clip)


def format_yaw(degrees: float) -> str:
    return f"{abs(degrees):.0f}° to the {'left' if degrees > 0 else 'right'}"


def _format_direction(source: SpatialSource) -> str:
    if abs(source.elevation) > 65:
        return "overhead" if source.elevation > 0 else "below"
    if abs(source.azimuth) < 10:
        text = "ahead"
    elif abs(source.azimuth) > 170:
        text = "behind"
    else:
        text = format_yaw(source.azimuth)
    if abs(source.elevation) > 25:
        text += f" and {abs(source.elevation):.0f}° {'up' if source.elevation > 0 else 'down'}"
    return text


def _build_matrix_rows(comparison: Comparison, frame: np.ndarray) -> list[tuple[str, np.ndarray, np.ndarray]]:
    """Return each viewpoint's name, thumbnail and probabilities as recorded."""
    rows = []
    for viewpoint, probabilities in zip(
        comparison.viewpoints, comparison.matches[ZERO_YAW_INDEX], strict=True
    ):
        thumbnail = render_perspective_view(
            frame, viewpoint.azimuth, viewpoint.elevation, THUMBNAIL_FOV_DEGREES, THUMBNAIL_SIZE
        )
        rows.append((viewpoint.name or "no source", thumbnail, probabilities))
    return rows
