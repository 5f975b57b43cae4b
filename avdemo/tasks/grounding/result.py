"""The result of `find_moments`, and its files."""

from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from avdemo.core.validation import validate_arguments
from avdemo.features.transcript import Word
from avdemo.media import Clip, MediaType, PathLike, fit, write_video
from avdemo.progress import Progress, ignore_progress
from avdemo.results.description import append_audio_track
from avdemo.results.edl import write_edl
from avdemo.results.manifest import Summary
from avdemo.results.notebook import NotebookResult, Record, write_preview
from avdemo.results.text_formats import write_vtt
from avdemo.results.writer import ResultWriter
from avdemo.tasks.grounding.moment import Modality, Moment, Span, write_ranking
from avdemo.tasks.grounding.query import QueryPlan
from avdemo.tasks.grounding.speakers import TranscriptLine
from avdemo.visualization.timeline import Lane, plot_timeline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_PLAYBACK_SECONDS = 1.5  # a single word or a knock is too brief to follow
MAX_PHOTO_VIDEO_SIDE = 1920  # pixels, of the highlight video of a photo
MODALITY_VERBS = {Modality.picture: "seen", Modality.sound: "heard", Modality.speech: "said"}


@dataclass(frozen=True, eq=False)
class Moments(NotebookResult):
    """The spans of a clip that match a query. All times are seconds on the source's clock.

    Attributes:
        clip: The clip that was searched.
        query: The query, with its whitespace normalized.
        method: "moment-detr", "eatr" or "events".
        senses: The requested modalities that the clip has.
        moments: By descending score, and empty if nothing matches. Only those of different senses overlap.
        candidates: If `moments` is empty, up to three spans that came nearest, with scores below 0.5.
        times: (T,) four times a second.
        saliency: (T,) from 0 to 1: the best match of any modality at `times`.
        anchors: EaTR's ten events around the best visual moment, as (start, end). Empty for other methods.
        transcript: If speech was searched, its words, each with `start`, `end` and `text`.
        lines: The transcript as subtitle lines, each with `start`, `end`, `text` and `speaker`, which is a
            label such as "person 1", or "" if it is unknown or nobody in view speaks.
        close_ups: The argument of `find_moments`.
        made_with: The encoders, their precision, and the digest of each model.
        plan: The parsed query, which `interpretation` describes.
    """

    clip: Clip
    query: str
    method: str
    senses: tuple[Modality, ...]
    moments: list[Moment]
    candidates: list[Moment] = field(repr=False)
    times: np.ndarray = field(repr=False)
    saliency: np.ndarray = field(repr=False)
    anchors: list[Span] = field(repr=False)
    transcript: list[Word] = field(repr=False)
    lines: list[TranscriptLine] = field(repr=False)
    close_ups: bool | None = field(repr=False)
    made_with: dict[str, Any] = field(repr=False)
    plan: QueryPlan = field(repr=False)

    @property
    def interpretation(self) -> str:
        """How the query was parsed: its exclusions, and the sound classes that were and were not searched."""
        return self.plan.describe()

    def describe(self) -> str:
        """Return how often each modality matched, followed by the `interpretation`."""
        uses_audio = any(modality is not Modality.picture for modality in self.senses)
        description = f"{self._describe_moments()} {self.interpretation}".strip()
        return append_audio_track(description, self.clip) if uses_audio else description

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of each sense's moments, the saliency, and any anchors."""
        lanes = [
            Lane(
                MODALITY_VERBS[sense],
                [(item.start, item.end) for item in self.moments if item.sense is sense],
            )
            for sense in self.senses
        ]
        lanes.append(Lane("saliency", curve=(self.times, self.saliency)))
        if self.anchors:
            lanes.append(Lane("anchors", self.anchors))
        return plot_timeline(self.describe(), self.clip.start, self.clip.end, lanes)

    def to_records(self) -> list[Record]:
        """Return `moments` as dictionaries."""
        return [moment.to_summary() | {"sense": str(moment.sense)} for moment in self.moments]

    def get_playback_span(self, moment: Moment) -> Span:
        """Return the moment's start and end, padded to 1.5 s as far as the clip allows."""
        padding = max(MIN_PLAYBACK_SECONDS - (moment.end - moment.start), 0) / 2
        return max(moment.start - padding, self.clip.start), min(moment.end + padding, self.clip.end)

    def list_highlights(self) -> list[Span]:
        """Return the cuts of the reel and the EDL: the playback spans by time, merged if they touch."""
        highlights: list[Span] = []
        for start, end in sorted(map(self.get_playback_span, self.moments)):
            if highlights and start <= highlights[-1][1]:
                previous_start, previous_end = highlights[-1]
                highlights[-1] = (previous_start, max(previous_end, end))
            else:
                highlights.append((start, end))
        return highlights

    @validate_arguments
    def save(
        self,
        folder: PathLike,
        *,
        reel: bool = True,
        overwrite: bool = False,
        progress: Progress = ignore_progress,
    ) -> list[Path]:
        """Write the moments as CSV, WebVTT and EDL, the saliency, any reel and transcript, and result.json.

        Args:
            folder: The output directory, which is created if necessary.
            reel: Whether to write reel.mp4, a video of the moments in order of time.
            overwrite: Whether to replace files that belong to another result.
            progress: Called with the fraction of the reel that is written.

        Returns:
            The paths of the written files, with result.json last.

        Raises:
            InputError: `folder` cannot be written, or has another result and `overwrite` is False.
        """
        writer = ResultWriter(folder, "moments", self.clip, overwrite=overwrite)
        self.write_files(writer, reel, progress)
        return writer.commit_files(self.to_summary())

    def write_files(self, writer: ResultWriter, reel: bool, progress: Progress) -> None:
        highlights = self.list_highlights()
        if reel and highlights and self.clip.has_frames:
            writer.add_file("reel.mp4", lambda path: self._write_highlight_video(path, progress))
        ranking = [(self.clip.name, moment) for moment in self.moments]
        writer.add_file("moments.csv", lambda path: write_ranking(path, self.query, ranking))
        cues = [
            (moment.start, moment.end, f"{moment.text or self.query} ({MODALITY_VERBS[moment.sense]})")
            for moment in self.moments
        ]
        writer.add_file("moments.vtt", lambda path: write_vtt(path, cues))
        cuts = [(self.clip, start, end, self.query) for start, end in highlights]
        writer.add_file("moments.edl", lambda path: write_edl(path, self.query, cuts))
        if self.transcript:
            writer.add_file("transcript.vtt", lambda path: write_vtt(path, self.lines))
        writer.add_arrays("saliency.npz", times=self.times, saliency=self.saliency)

    def to_summary(self) -> Summary:
        return {
            "method": self.method,
            "made_with": self.made_with,
            "settings": {"query": self.query, "senses": self.senses, "close_ups": self.close_ups},
            "seed": None,  # nothing in this task is random
            "moments": [moment.to_summary() for moment in self.moments],
            "candidates": [candidate.to_summary() for candidate in self.candidates],
            "anchors": self.anchors,
            "interpretation": self.interpretation,
            "transcript": [
                {"start": word.start, "end": word.end, "text": word.text} for word in self.transcript
            ],
            "lines": [line._asdict() for line in self.lines],
        }

    def _write_previews(self, output_directory: Path) -> None:
        clip = self.clip
        start, end = self.get_playback_span(self.moments[0]) if self.moments else (clip.start, clip.end)
        write_preview(output_directory / "moment", replace(clip, start=start, end=end))

    def _describe_moments(self) -> str:
        searched_modalities = self.plan.get_searched_modalities()
        verbs = [MODALITY_VERBS[modality] for modality in self.senses if modality in searched_modalities]
        if not verbs:
            return "Nothing was searched."
        if self.plan.excluded and not self.moments:
            return f"No match for “{self.query}”."
        if not self.plan.included:
            noun = "span" if len(self.moments) == 1 else "spans"
            return f"“{self.query}” matches {len(self.moments)} {noun}."
        if not self.moments:
            return f"No match: “{self.query}” is not {_join_phrases(verbs, 'or')}."
        counts = Counter(moment.sense for moment in self.moments)
        phrases = [
            f"{MODALITY_VERBS[modality]} {_format_occurrences(counts[modality])}"
            for modality in Modality
            if counts[modality]
        ]
        return f"“{self.query}” is {_join_phrases(phrases, 'and')}."

    def _write_highlight_video(self, path: Path, progress: Progress) -> None:
        clip = self.clip
        is_video = clip.media_type is MediaType.video
        size = None if is_video else fit(clip.width, clip.height, MAX_PHOTO_VIDEO_SIDE)
        excerpts = [replace(clip, start=start, end=end) for start, end in self.list_highlights()]
        write_video(path, excerpts, size=size, progress=progress)


def _format_occurrences(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count} times")


def _join_phrases(phrases: list[str], conjunction: str) -> str:
    if len(phrases) == 1:
        return phrases[0]
    return f"{', '.join(phrases[:-1])} {conjunction} {phrases[-1]}"
