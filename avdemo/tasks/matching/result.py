"""`Match`, the result of `check_match`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit

from avdemo.core.signal import decode_binary_path, find_runs
from avdemo.core.timecode import format_time
from avdemo.core.validation import validate_arguments
from avdemo.features.sync_signals import STEP_RATE
from avdemo.media import Clip, MediaType, PathLike
from avdemo.media.retiming import OffsetSegment
from avdemo.media.writers import write_with_audio_offset
from avdemo.progress import Progress, ignore_progress
from avdemo.results.description import append_audio_track
from avdemo.results.manifest import Summary
from avdemo.results.notebook import NotebookResult, Record, write_preview
from avdemo.results.writer import ResultWriter
from avdemo.tasks.matching.model import CorrespondenceModel
from avdemo.tasks.matching.offset_estimation import MIN_OFFSET_CONFIDENCE, Cue
from avdemo.tasks.matching.spec import check_offset
from avdemo.tasks.matching.sync_model import OFFSET_TOLERANCE_SECONDS
from avdemo.visualization.matching import write_match_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# ITU-R BT.1359: viewers notice audio that is earlier or later than these.
MIN_UNNOTICED_OFFSET_SECONDS = -0.045
MAX_UNNOTICED_OFFSET_SECONDS = 0.125
MIN_CANDIDATE_CONFIDENCE = 0.05  # a less likely offset is not worth trying
# To correct an offset from events unasked. At MIN_OFFSET_CONFIDENCE, about one in five of them is wrong.
MIN_EVENT_CORRECTION_CONFIDENCE = 0.95
MAX_DUBBED_PROBABILITY = 0.1  # of `own_voice_probability`

# These were chosen on training and validation clips.
MISMATCH_LOGIT_THRESHOLD = -1.0  # a time with a lower logit favours a mismatched span
SPAN_BOUNDARY_COST = 1.5  # in logits times seconds, for each start and end of a mismatched span
MIN_DECISIVE_MARGIN = 0.2  # from a probability of 0.5
MAX_DESCRIBED_MISMATCH_FRACTION = 0.9  # of the clip; above it, the overall probability says the same

CSV_COLUMNS = ("time", "probability", "audible")

type Correction = float | Sequence[OffsetSegment]


@dataclass(frozen=True, eq=False)
class Match(NotebookResult):
    """The correspondence and the offset between a clip's audio and video.

    Attributes:
        clip: The analysed clip.
        probability: That the audio belongs to the video, for a prior of 0.5. It is at least `confidence`,
            up to 0.99.
        likeliest_offset: Seconds by which the audio is late, at any confidence. If the offset varies, this is
            its value at the middle of the clip.
        confidence: The probability that `likeliest_offset` is correct within 0.2 s.
        times: (T,) seconds in the source file, 0.5 s apart.
        logits: (T,) the match logit at each of `times`.
        audible: (T,) from 0 in silence to 1.
        maps: (T, h, w) over the frame: the probability that each patch is the source.
        by_lag: The probability of each of `lags`. The remainder to 1 is the probability that none is correct.
            If the offset varies, this is the fraction of the clip that has each lag.
        made_with: The encoders, their precision and the digests of the weights.
        cue: What set the offset: "lips", or "events" that are both visible and audible.
        drift: Seconds of offset gained per second, positive if the audio gets later. It is 0 if a drift of
            0.1% is ruled out, and None if unsure.
        segments: If the offset drifts or jumps, spans that cover the clip, with a jump between each two. Each
            has `start`, `end`, `start_offset` and `end_offset` in seconds. Otherwise empty.
        own_voice_probability: That the visible faces speak the speech that is heard, for a prior of 0.5. None
            unless a face is visible during speech.
    """

    clip: Clip
    probability: float
    likeliest_offset: float
    confidence: float
    times: np.ndarray = field(repr=False)
    logits: np.ndarray = field(repr=False)
    audible: np.ndarray = field(repr=False)
    maps: np.ndarray = field(repr=False)
    by_lag: np.ndarray = field(repr=False)
    made_with: dict[str, Any] = field(repr=False)
    cue: Cue = Cue.events
    drift: float | None = None
    segments: tuple[OffsetSegment, ...] = field(default=(), repr=False)
    own_voice_probability: float | None = None

    @property
    def lags(self) -> np.ndarray:
        """The candidate offsets, 0.04 s apart: up to half of the clip either way, from 2 s to 10 s."""
        return (np.arange(len(self.by_lag)) - len(self.by_lag) // 2) / STEP_RATE

    @property
    def offset(self) -> float | None:
        """`likeliest_offset`, or None if `confidence` is below 0.8."""
        return self.likeliest_offset if self.confidence >= MIN_OFFSET_CONFIDENCE else None

    @property
    def correction(self) -> float:
        """`offset` if it is noticeable, and otherwise 0.

        That is from 45 ms early or 125 ms late. An offset from events is less reliable: it must exceed 0.2 s,
        and have a `confidence` of 0.95.
        """
        offset = self.likeliest_offset
        return offset if self._is_correctable and self._needs_correction(offset) else 0.0

    @property
    def varying_correction(self) -> tuple[OffsetSegment, ...]:
        """`segments` if the offset is noticeable anywhere. `save` undoes them instead of `correction`."""
        offsets = [
            offset for segment in self.segments for offset in (segment.start_offset, segment.end_offset)
        ]
        return self.segments if self._is_correctable and any(map(self._needs_correction, offsets)) else ()

    @property
    def candidate_offset(self) -> float | None:
        """`likeliest_offset` if it is too unsure to correct, but at least 5% likely and worth trying."""
        is_candidate = self.confidence >= MIN_CANDIDATE_CONFIDENCE and not self._is_correctable
        return (
            self.likeliest_offset if is_candidate and self._needs_correction(self.likeliest_offset) else None
        )

    @property
    def is_dubbed(self) -> bool:
        """Whether no visible face speaks the speech that is heard, with a probability of at least 0.9."""
        return self.own_voice_probability is not None and self.own_voice_probability <= MAX_DUBBED_PROBABILITY

    @property
    def curve(self) -> np.ndarray:
        """(T,) the match probability at each of `times`. It is 0.5 in silence."""
        return expit(self.logits * self.audible)

    @cached_property
    def foreign(self) -> list[tuple[float, float]]:
        """The (start, end) in seconds of each span whose audio is dubbed or has an off-screen source."""
        edges = np.r_[self.clip.start, (self.times[1:] + self.times[:-1]) / 2, self.clip.end]
        gains = (MISMATCH_LOGIT_THRESHOLD - self.logits) * self.audible * np.diff(edges)
        is_mismatched = decode_binary_path(gains, np.full(len(gains) - 1, SPAN_BOUNDARY_COST))
        audible_runs = (np.flatnonzero(self.audible[run] > 0) + run.start for run in find_runs(is_mismatched))
        return [
            (edges.item(indices[0]), edges.item(indices[-1] + 1)) for indices in audible_runs if len(indices)
        ]

    @property
    def is_decisive(self) -> bool:
        """Whether `probability` is at most 0.3 or at least 0.7."""
        return abs(self.probability - 0.5) >= MIN_DECISIVE_MARGIN

    @property
    def displayed_probability(self) -> float:
        """`probability`, limited so that its rounded percentage is neither certain nor against `headline`."""
        max_distance = 0.49 if self.is_decisive else MIN_DECISIVE_MARGIN - 0.01
        return min(max(self.probability, 0.5 - max_distance), 0.5 + max_distance)

    @property
    def headline(self) -> str:
        """The decision in a few words."""
        if not self.is_decisive:
            return "Not sure"
        return "It belongs" if self.probability > 0.5 else "It does not belong"

    def describe_offset(self) -> str:
        """Return the offset as a sentence."""
        if self.segments:
            return _describe_segments(self.segments, self.drift)
        lag_text = _describe_lag(self.likeliest_offset)
        percentage = math.floor(100 * self.confidence)
        if self.offset is None:
            if self.confidence < MIN_CANDIDATE_CONFIDENCE:
                return "Its timing is unsure: neither lips nor a shared event suggest an offset."
            guess = lag_text if self.candidate_offset else "in time"
            return f"Its timing is unsure. The best candidate is {guess}, with {percentage}% confidence."
        if self.correction:
            return f"The sound is {lag_text}."
        if self.candidate_offset:
            return f"The sound is probably {lag_text}, with {percentage}% confidence; check it by ear."
        if _is_noticeable(self.offset):
            return (
                f"The sound is about {lag_text}, but events time it only within {OFFSET_TOLERANCE_SECONDS} s."
            )
        if self.cue is Cue.events:
            return f"The sound is in time, within {OFFSET_TOLERANCE_SECONDS} s."
        return (
            f"The sound is in time: {lag_text} is not noticeable."
            if round(self.offset, 2)
            else "The sound is in time."
        )

    def describe_voice(self) -> str:
        """Return whether the faces speak their own words as a sentence, or "" if that is unknown."""
        if self.is_dubbed:
            return "The lips do not follow this speech: it is dubbed, or the speaker is off screen."
        if (self.own_voice_probability or 0) >= 1 - MAX_DUBBED_PROBABILITY:
            return "The lips follow the speech."
        return ""

    def describe(self) -> str:
        """Return the probability, the longest mismatched span and the offset in a few sentences."""
        text = f"The chance that this sound belongs to this picture is {self.displayed_probability:.0%}."
        mismatched_seconds = sum(end - start for start, end in self.foreign)
        if 0 < mismatched_seconds < MAX_DESCRIBED_MISMATCH_FRACTION * self.clip.duration:
            start, end = map(format_time, max(self.foreign, key=lambda span: span[1] - span[0]))
            count_text = f"in {len(self.foreign)} stretches, the longest " if len(self.foreign) > 1 else ""
            text += f" It is dubbed or off screen {count_text}from {start} to {end}."
        if self.is_dubbed:
            text += f" {self.describe_voice()}"
        if self.clip.media_type is MediaType.video:
            text += f" {self.describe_offset()}"
        return append_audio_track(text, self.clip)

    def plot(self) -> "Figure":
        """Return match.png as a Matplotlib figure."""
        return self._write_figure([])

    def to_records(self) -> list[Record]:
        """Return each of `times` as a dictionary with `time`, `probability` and `audible`."""
        rows = np.column_stack([self.times, self.curve, self.audible]).round(3).tolist()
        return [dict(zip(CSV_COLUMNS, row, strict=True)) for row in rows]

    @validate_arguments
    def save(
        self,
        folder: PathLike,
        offset: float | None = None,
        progress: Progress = ignore_progress,
        *,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write match.png, match.csv, match.npz, corrected.mp4 if there is a correction, and result.json.

        Args:
            folder: The output directory, which is created if necessary.
            offset: Seconds to undo instead of `varying_correction` or `correction`, positive if the audio is
                late. 0 omits the video.
            progress: Called with the completed fraction, from 0 to 1.
            overwrite: Whether to replace a different result of this task in `folder`.

        Returns:
            The paths of the files.

        Raises:
            InputError: `offset` is as long as the clip, or `folder` is unwritable or has conflicting files.
        """
        check_offset(offset, self.clip)
        correction = (self.varying_correction or self.correction) if offset is None else offset
        writer = ResultWriter(folder, "matching", self.clip, overwrite=overwrite)
        self.write_files(writer, correction, progress)
        return writer.commit_files(self.to_summary(correction))

    def write_files(self, writer: ResultWriter, offset: Correction, progress: Progress) -> None:
        """Add every file of `save` but result.json to `writer`."""
        writer.add_files(["match.png"], self._write_figure)
        writer.add_csv("match.csv", CSV_COLUMNS, ([*record.values()] for record in self.to_records()))
        writer.add_arrays(
            "match.npz",
            times=self.times,
            curve=self.curve,
            maps=self.maps,
            lags=self.lags,
            by_lag=self.by_lag,
        )
        if offset:
            writer.add_file(
                "corrected.mp4", lambda path: write_with_audio_offset(path, self.clip, offset, progress)
            )

    def to_summary(self, offset: Correction) -> Summary:
        """Return this task's fields of result.json."""
        return {
            "method": CorrespondenceModel.model_type,
            "made_with": self.made_with,
            "settings": {"corrected_by": _list_segments(offset) if isinstance(offset, Sequence) else offset},
            "seed": None,  # nothing in this task is random
            "probability": self.probability,
            "offset": self.offset,
            "likeliest_offset": self.likeliest_offset,
            "confidence": self.confidence,
            "cue": str(self.cue),
            "drift": self.drift,
            "segments": _list_segments(self.segments),
            "own_voice_probability": self.own_voice_probability,
            "foreign": [{"start": start, "end": end} for start, end in self.foreign],
        }

    @property
    def _is_correctable(self) -> bool:
        is_from_lips = self.cue is Cue.lips
        return self.confidence >= (MIN_OFFSET_CONFIDENCE if is_from_lips else MIN_EVENT_CORRECTION_CONFIDENCE)

    def _needs_correction(self, offset: float) -> bool:
        return _is_noticeable(offset) if self.cue is Cue.lips else abs(offset) > OFFSET_TOLERANCE_SECONDS

    def _write_figure(self, paths: list[Path]) -> "Figure":
        span = (self.clip.start, self.clip.end)
        return write_match_figure(
            paths,
            self.describe(),
            span,
            (self.times, self.curve),
            self.foreign,
            (self.lags, self.by_lag),
            self.segments,
        )

    def _write_previews(self, output_directory: Path) -> None:
        write_preview(output_directory / "clip", self.clip)


def _list_segments(segments: Sequence[OffsetSegment]) -> list[dict[str, float]]:
    return [segment._asdict() for segment in segments]


def _is_noticeable(offset: float) -> bool:
    return not MIN_UNNOTICED_OFFSET_SECONDS < offset < MAX_UNNOTICED_OFFSET_SECONDS


def _describe_lag(offset: float) -> str:
    return f"{abs(offset):.2f} s {'late' if offset > 0 else 'early'}"


def _describe_segments(segments: Sequence[OffsetSegment], drift: float | None) -> str:
    first, last = (
        _describe_lag(offset) if _is_noticeable(offset) else "in time"
        for offset in (segments[0].start_offset, segments[-1].end_offset)
    )
    sentences = [f"The sound starts {first} and ends {last}."]
    if drift:
        direction = "later" if drift > 0 else "earlier"
        sentences.append(f"It drifts {direction} by {60 * abs(drift):.3f} s a minute ({abs(drift):.2%}).")
    jumps = [(after.start_offset - before.end_offset, after.start) for before, after in pairwise(segments)]
    if jumps:
        size, time = max(jumps, key=lambda jump: abs(jump[0]))
        count_text = f"{len(jumps)} times, at most " if len(jumps) > 1 else ""
        direction = "later" if size > 0 else "earlier"
        sentences.append(f"It jumps {count_text}{abs(size):.2f} s {direction} at {format_time(time)}.")
    return " ".join(sentences)
