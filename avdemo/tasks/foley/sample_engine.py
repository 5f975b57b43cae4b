"""The library engine: arranges excerpts of recordings for each cue."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.ontology.classes import Role
from avdemo.progress import Progress
from avdemo.runtime import Runtime
from avdemo.tasks.foley.description_model import Style, StyleEncoder
from avdemo.tasks.foley.engine import CUT_FADE_SECONDS, AudioRequest
from avdemo.tasks.foley.loudness import compute_normalization_gain, convert_db_to_gain
from avdemo.tasks.foley.mixer import Excerpt
from avdemo.tasks.foley.recording_selection import FORM_WEIGHTS, select_recordings
from avdemo.tasks.foley.recordings import DecodedRecording, Form, decode_recording
from avdemo.tasks.foley.sample_library import SampleLibrary

DEFAULT_FORM_WEIGHT = 1e-3
MIN_EXCERPT_SECONDS = 4.0  # of a bed
MAX_EXCERPT_SECONDS = 9.0
OFFSET_CANDIDATE_COUNT = 4
OFFSET_HISTORY_LENGTH = 3  # previous excerpts whose offsets the next one avoids
CROSSFADE_SECONDS = 0.9
MUSIC_CROSSFADE_SECONDS = 0.3
DEFAULT_FADE_OUT_SECONDS = 0.02
MIN_EXCERPT_INTERVAL_SECONDS = 0.1  # however short the recording
HIT_INTERVAL_SECONDS = 0.56  # if no impacts are detected
PRE_ROLL_SECONDS = 0.01  # before an onset
MAX_HIT_DECAY_SECONDS = 3.0
MIN_HIT_SECONDS = 0.02
HIT_DYNAMIC_RANGE_DB = 6  # from an impact of strength 0 to one of strength 1
SEMITONE_PERCENT = 6
MAX_DETUNE_PERCENT = 3  # of a call or a hit


@dataclass(frozen=True)
class LibraryEngine:
    """A `SoundEngine`."""

    library: SampleLibrary
    runtime: Runtime

    @property
    def supported_classes(self) -> list[str]:
        return self.library.supported_classes

    @property
    def settings(self) -> dict[str, Any]:
        return {}

    def accepts_description(self, description: str) -> bool:
        return bool(
            StyleEncoder.from_runtime(self.runtime).find_nearest_class(description, self.supported_classes)
        )

    def render_cue(self, request: AudioRequest, progress: Progress) -> list[Excerpt]:
        rng = np.random.default_rng(request.seed)
        encoder = StyleEncoder.from_runtime(self.runtime)
        request, style = encoder.resolve_request(request, self.supported_classes)
        recordings = select_recordings(self.library[request.sound_class], request, style, encoder, rng)
        return list(
            _CueArranger(request, style, rng).arrange_candidates([*map(decode_recording, recordings)])
        )


@dataclass(frozen=True)
class _CueArranger:
    request: AudioRequest
    style: Style
    rng: np.random.Generator

    def arrange_candidates(self, candidates: list[DecodedRecording]) -> Iterator[Excerpt]:
        if len(self.request.impact_times):
            hits = [audio for audio in candidates if audio.form is Form.hit] or candidates
            return self._arrange_impacts(_select_variations(hits[0], hits))
        role = self.request.role
        weights = np.array([FORM_WEIGHTS[role].get(audio.form, DEFAULT_FORM_WEIGHT) for audio in candidates])
        primary = candidates[self.rng.choice(len(candidates), p=weights / weights.sum())]
        variations = _select_variations(primary, candidates)
        if role is Role.music or primary.form is Form.music:
            return self._arrange_music(variations)
        if primary.form is Form.bed:
            return self._arrange_bed(primary)
        if role in (Role.ambience, Role.steady):
            return self._arrange_continuous(variations)
        return self._arrange_calls(variations)

    def _arrange_bed(self, audio: DecodedRecording) -> Iterator[Excerpt]:
        """Crossfade excerpts of random length and offset, so that no loop is audible."""
        crossfade_seconds = min(CROSSFADE_SECONDS, audio.duration / 5)
        offsets: list[float] = []
        start = 0.0
        while start < self.request.duration:
            excerpt_seconds = min(
                self.rng.uniform(MIN_EXCERPT_SECONDS, MAX_EXCERPT_SECONDS),
                audio.duration * self.rng.uniform(0.5, 0.75),
            )
            required_seconds = self.request.duration - start + MIN_EXCERPT_INTERVAL_SECONDS
            if not offsets and required_seconds <= audio.duration:  # one excerpt is enough
                excerpt_seconds = required_seconds
            candidate_offsets = self.rng.uniform(0, audio.duration - excerpt_seconds, OFFSET_CANDIDATE_COUNT)
            distances = np.abs(candidate_offsets[:, None] - offsets[-OFFSET_HISTORY_LENGTH:])
            offset = candidate_offsets[distances.min(1, initial=np.inf).argmax()]
            excerpt = self._create_excerpt(
                audio,
                start,
                span=(offset, offset + excerpt_seconds),
                fade_in_seconds=crossfade_seconds if offsets else CUT_FADE_SECONDS / 2,
                fade_out_seconds=crossfade_seconds,
            )
            yield excerpt
            offsets.append(offset)
            start = self._get_next_start(excerpt, crossfade_seconds)

    def _arrange_music(self, variations: list[DecodedRecording]) -> Iterator[Excerpt]:
        """Play passages in succession. The seed sets the transposition and the first note."""
        detune_percent = SEMITONE_PERCENT * self._sample_symmetric_integer(1)
        primary = variations[0]
        first_onset = self.rng.choice([0, *primary.onsets[primary.onsets < primary.duration / 2]])
        offset = max(first_onset - PRE_ROLL_SECONDS, 0)
        start = 0.0
        for audio in self._cycle_randomly(variations):
            crossfade_seconds = min(MUSIC_CROSSFADE_SECONDS, audio.duration / 4)
            excerpt = self._create_excerpt(
                audio,
                start,
                span=(offset, audio.duration),
                fade_in_seconds=PRE_ROLL_SECONDS,
                fade_out_seconds=crossfade_seconds,
                detune_percent=detune_percent,
            )
            yield excerpt
            offset = 0
            start = self._get_next_start(excerpt, crossfade_seconds)
            if start >= self.request.duration:
                return

    def _arrange_continuous(self, variations: list[DecodedRecording]) -> Iterator[Excerpt]:
        """Crossfade whole recordings, for a source without pauses."""
        start = 0.0
        fade_in_seconds = CUT_FADE_SECONDS / 2
        for audio in self._cycle_randomly(variations):
            crossfade_seconds = min(CROSSFADE_SECONDS, audio.duration / 3)
            excerpt = self._create_excerpt(
                audio,
                start,
                fade_in_seconds=fade_in_seconds,
                fade_out_seconds=crossfade_seconds,
                detune_percent=self._sample_symmetric_integer(1),
            )
            yield excerpt
            fade_in_seconds = crossfade_seconds
            start = self._get_next_start(excerpt, crossfade_seconds)
            if start >= self.request.duration:
                return

    def _arrange_calls(self, variations: list[DecodedRecording]) -> Iterator[Excerpt]:
        """Play calls at activity peaks with lengthening pauses, or hits at a regular interval."""
        request = self.request
        start = min(self.rng.uniform(0.1, 0.5), request.duration / 8)
        for index, audio in enumerate(self._cycle_randomly(variations)):
            if index and start >= request.duration - min(audio.duration * 0.6, 1.5):  # it would be truncated
                return
            excerpt = self._create_excerpt(
                audio,
                start,
                detune_percent=self._sample_symmetric_integer(MAX_DETUNE_PERCENT),
                gain_db=self.rng.uniform(-3, 0),
            )
            yield excerpt
            if request.role is Role.struck and audio.form is Form.hit:
                interval_seconds = max(HIT_INTERVAL_SECONDS, audio.duration * 0.7) / self.style.tempo_ratio
                start += interval_seconds * self.rng.uniform(0.93, 1.1)
            else:
                pause_seconds = self.rng.uniform(0.3, 1.2) * min(1 + start / 5, 6) / self.style.tempo_ratio**2
                start = request.find_activity_peak(
                    excerpt.end + pause_seconds / 2, excerpt.end + pause_seconds * 1.5
                )

    def _arrange_impacts(self, variations: list[DecodedRecording]) -> Iterator[Excerpt]:
        """Play a hit at each impact. A recording of another form is split into hits at its onsets."""
        hits = [
            (audio, onset, min(next_onset, onset + MAX_HIT_DECAY_SECONDS))
            for audio in variations
            for onset, next_onset in pairwise(_list_hit_edges(audio))
        ]
        impacts = zip(self.request.impact_times, self.request.impact_strengths, strict=True)
        for (time, strength), (audio, onset, hit_end) in zip(
            impacts, self._cycle_randomly(hits), strict=False
        ):
            max_pre_roll = onset if audio.form is Form.hit else min(PRE_ROLL_SECONDS, onset)
            pre_roll = min(max_pre_roll, time)
            excerpt = self._create_excerpt(
                audio,
                time - pre_roll,
                span=(onset - pre_roll, hit_end),
                fade_out_seconds=(hit_end - onset) / 3,
                detune_percent=self._sample_symmetric_integer(MAX_DETUNE_PERCENT),
                gain_db=HIT_DYNAMIC_RANGE_DB * (strength - 1),
            )
            yield excerpt

    def _create_excerpt(
        self,
        audio: DecodedRecording,
        start: float,
        *,
        span: tuple[float, float] | None = None,
        fade_in_seconds: float = 0,
        fade_out_seconds: float = DEFAULT_FADE_OUT_SECONDS,
        detune_percent: int = 0,
        gain_db: float = 0,
    ) -> Excerpt:
        """`span` is in seconds of the recording. The excerpt is truncated at the cue's end."""
        start_index, stop_index = (round(time * OUTPUT_SAMPLE_RATE) for time in span or (0, audio.duration))
        samples = audio.samples[start_index:stop_index]
        sample_rate = OUTPUT_SAMPLE_RATE // 100 * (round(100 * self.style.pitch_ratio) + detune_percent)
        end = min(start + len(samples) / sample_rate, self.request.duration)
        if end == self.request.duration:
            fade_out_seconds = CUT_FADE_SECONDS
        gain = compute_normalization_gain(self.request.target_lufs, audio.lufs, audio.peak)
        gain *= convert_db_to_gain(gain_db + self.style.gain_db)
        return Excerpt(
            samples, sample_rate, start, end, gain, fade_in_seconds, fade_out_seconds, audio.recording
        )

    def _get_next_start(self, excerpt: Excerpt, crossfade_seconds: float) -> float:
        """Return the start of the excerpt after `excerpt`, or the cue's end if none is needed."""
        if excerpt.end >= self.request.duration:
            return excerpt.end
        return max(excerpt.end - crossfade_seconds, excerpt.start + MIN_EXCERPT_INTERVAL_SECONDS)

    def _sample_symmetric_integer(self, max_magnitude: int) -> int:
        return int(self.rng.integers(-max_magnitude, max_magnitude + 1))

    def _cycle_randomly[T](self, items: Sequence[T]) -> Iterator[T]:
        """Yield the first item and then random ones without end, never the same one twice in a row."""
        index = 0
        while True:
            yield items[index]
            index = (index + int(self.rng.integers(1, max(len(items), 2)))) % len(items)


def _select_variations(
    primary: DecodedRecording, candidates: list[DecodedRecording]
) -> list[DecodedRecording]:
    """Return `primary` and the other candidates of its form and author, so that the timbre is consistent."""
    variations = [
        audio
        for audio in candidates
        if audio is not primary
        and audio.form is primary.form
        and audio.recording.author == primary.recording.author
    ]
    return [primary, *variations]


def _list_hit_edges(audio: DecodedRecording) -> list[float]:
    """Return the onset of each hit in the recording, and then its duration."""
    onsets = audio.onsets[:1] if audio.form is Form.hit else audio.onsets
    first_onset, *later_onsets = onsets.tolist() or [0.0]
    later_onsets = [onset for onset in later_onsets if onset < audio.duration - MIN_HIT_SECONDS]
    return [first_onset, *later_onsets, audio.duration]
