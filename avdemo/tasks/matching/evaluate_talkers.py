"""The sections of `avdemo evaluate matching` on talking faces. They use the lips alone, and no encoder.

Web video has an offset of its own. A clip's reference offset is therefore estimated from the other clips of
its speaker, so a bias that the model has for one face does not count as an error.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from scipy.signal import correlate
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.features.face_tracks import FaceChunk
from avdemo.media import Clip, load, write_sound
from avdemo.media.borders import crop_borders
from avdemo.media.retiming import OffsetSegment, iter_retimed_audio
from avdemo.models.base import SAMPLE_RATE
from avdemo.models.lip_sync import MOUTH_FRAME_RATE
from avdemo.tasks.matching.dubbing import measure_lip_agreement
from avdemo.tasks.matching.lip_scores import list_lags
from avdemo.tasks.matching.offset_estimation import MIN_OFFSET_CONFIDENCE, OffsetEstimate, estimate_offset
from avdemo.tasks.matching.pipeline import MatchAnalyzer
from avdemo.tasks.matching.result import MAX_DUBBED_PROBABILITY
from avdemo.tasks.matching.synthetic_offsets import (
    OFFSET_SIGNS,
    delay_waveform,
    sample_offset,
    score_waveform,
)
from avdemo.training.baselines import create_result
from avdemo.training.manifest import ManifestRow
from avdemo.training.metrics import compute_roc_auc
from avdemo.training.report import Baseline, Metric, MetricResult

LIP_TOLERANCE_SECONDS = 0.08
MIN_CLIP_SECONDS = 5
MAX_NATIVE_OFFSET_SECONDS = 0.5
JOINED_SECONDS = 600
DISTANT_TRIAL_SECONDS = 30
DISTANT_OFFSET_RANGE_SECONDS = 2, 9.8
PROBE_SECONDS = 10  # between measurements of the error after correction
MAX_PROBE_LAG_SECONDS = 2
# The synthetic drift, and the seconds of a jump at the middle.
DRIFT_TRIALS = {
    "0.1% drift": (0.001, 0.0),
    "-0.1% drift and a jump of 0.5 s": (-0.001, 0.5),
    "in sync": (0.0, 0.0),
}


class Talk(NamedTuple):
    speaker: str
    clip: Clip
    face_chunks: list[FaceChunk]
    waveform: np.ndarray


@dataclass
class TalkerTrials:
    analyzer: MatchAnalyzer
    rows: list[ManifestRow]

    @cached_property
    def talks(self) -> list[Talk]:
        talks = []
        for row in tqdm(self.rows, "Talkers", disable=None):
            clip = load(row.get_path())
            if clip.duration >= MIN_CLIP_SECONDS:
                face_chunks = list(self.analyzer.iter_faces(crop_borders(clip)))
                talks.append(Talk(row.speaker or row.file, clip, face_chunks, clip.sound(SAMPLE_RATE)))
        if len(talks) < 2:
            raise InputError(
                f"{self.rows[0].manifest_path} needs two clips of at least {MIN_CLIP_SECONDS} s."
            )
        return talks

    @cached_property
    def native_offsets(self) -> list[float]:
        """For each talk, the median over its speaker's other talks, or 0 if there are none."""
        estimates = [self._estimate_offset(talk, 0.0) for talk in self.talks]
        offsets = []
        for talk in self.talks:
            others = [
                estimate.seconds
                for other, estimate in zip(self.talks, estimates, strict=True)
                if other is not talk
                and other.speaker == talk.speaker
                and abs(estimate.seconds) < MAX_NATIVE_OFFSET_SECONDS
            ]
            offsets.append(float(np.median(others)) if others else 0.0)
        return offsets

    def evaluate_offsets(self) -> Iterator[MetricResult]:
        rng = np.random.default_rng(0)
        trials = [
            (talk, sample_offset(talk.clip.duration, sign, rng), native_offset)
            for talk, native_offset in zip(self.talks, self.native_offsets, strict=True)
            for sign in OFFSET_SIGNS
        ]
        yield from self._score_offsets(trials, f"clips of {MIN_CLIP_SECONDS} s or more")
        distant_trials = [
            (talk, sign * rng.uniform(*DISTANT_OFFSET_RANGE_SECONDS), 0.0)
            for talk in self._iter_joined_talks(DISTANT_TRIAL_SECONDS)
            if talk.clip.duration >= DISTANT_TRIAL_SECONDS
            for sign in OFFSET_SIGNS
        ]
        if distant_trials:
            yield from self._score_offsets(
                distant_trials, f"{DISTANT_TRIAL_SECONDS} s of joined clips, 2 to 10 s off"
            )

    def evaluate_dubbing(self) -> Iterator[MetricResult]:
        own = np.array([self._predict_own_voice(talk, talk.waveform) for talk in self.talks])
        threshold = MAX_DUBBED_PROBABILITY
        yield create_result(
            Metric.false_positive_rate, np.mean(own <= threshold), len(own), None, subset="own words"
        )
        rng = np.random.default_rng(0)
        for subset, is_same_speaker in ("another speaker", False), ("other words of the same speaker", True):
            dubbed = []
            for talk in self.talks:
                others = [
                    other
                    for other in self.talks
                    if other is not talk and (other.speaker == talk.speaker) == is_same_speaker
                ]
                if others:
                    waveform = np.resize(others[rng.integers(len(others))].waveform, len(talk.waveform))
                    dubbed.append(self._predict_own_voice(talk, waveform))
            if dubbed:
                count = len(own) + len(dubbed)
                accuracy = (np.mean(own > 0.5) + np.mean(np.less(dubbed, 0.5))) / 2
                yield create_result(Metric.balanced_accuracy, accuracy, count, 0.5, subset=subset)
                yield create_result(
                    Metric.roc_auc, compute_roc_auc(own.tolist(), dubbed), count, 0.5, subset=subset
                )
                yield create_result(
                    Metric.recall, np.less_equal(dubbed, threshold).mean(), len(dubbed), None, subset=subset
                )

    def evaluate_drift(self) -> Iterator[MetricResult]:
        """The exported audio is compared with the original by cross-correlation."""
        talk = next(self._iter_joined_talks(JOINED_SECONDS))
        duration = talk.clip.duration
        for subset, (drift, jump) in DRIFT_TRIALS.items():
            times = np.arange(len(talk.waveform)) / SAMPLE_RATE
            source_times = (times - jump * (times > duration / 2)) / (1 + drift)
            drifted = np.interp(source_times, times, talk.waveform, 0, 0).astype(np.float32)
            estimate = self._estimate_offset(talk._replace(waveform=drifted), 0.0)
            segments = estimate.segments or [OffsetSegment(0, duration, estimate.seconds, estimate.seconds)]
            errors = _measure_lags(_export_waveform(drifted, segments), talk.waveform)
            yield MetricResult(
                metric=Metric.max_absolute_error_seconds,
                value=np.abs(errors).max(),
                sample_size=len(errors),
                baseline=Baseline(
                    name="uncorrected", value=np.abs(_measure_lags(drifted, talk.waveform)).max()
                ),
                subset=f"{duration:.0f} s, {subset}",
            )

    def _estimate_offset(self, talk: Talk, offset: float) -> OffsetEstimate:
        lips = score_waveform(talk.clip, talk.face_chunks, talk.waveform, offset, self.analyzer.lip_model)
        return estimate_offset(talk.clip, lips, None)

    def _predict_own_voice(self, talk: Talk, waveform: np.ndarray) -> float:
        lips = score_waveform(talk.clip, talk.face_chunks, waveform, 0.0, self.analyzer.lip_model)
        agreement = measure_lip_agreement(
            lips, np.ones(len(lips.times)), estimate_offset(talk.clip, lips, None)
        )
        return agreement.probability if agreement else 0.5

    def _score_offsets(
        self, trials: Sequence[tuple[Talk, float, float]], subset: str
    ) -> Iterator[MetricResult]:
        """Each trial is a talk, the offset to add, and the talk's native offset."""
        estimates = [self._estimate_offset(talk, offset) for talk, offset, _ in trials]
        errors = np.abs(
            [estimate.seconds for estimate in estimates] - np.sum([trial[1:] for trial in trials], 1)
        )
        is_answered = np.array([estimate.confidence >= MIN_OFFSET_CONFIDENCE for estimate in estimates])
        is_correct = errors <= LIP_TOLERANCE_SECONDS
        random_accuracy = np.mean([LIP_TOLERANCE_SECONDS / list_lags(talk.clip)[-1] for talk, _, _ in trials])
        answer_count = int(is_answered.sum())
        yield create_result(Metric.answer_rate, is_answered.mean(), len(trials), None, subset=subset)
        yield create_result(Metric.accuracy, is_correct.mean(), len(trials), random_accuracy, subset=subset)
        if answer_count:
            precision = is_correct[is_answered].mean()
            median_error = np.median(errors[is_answered])
            yield create_result(Metric.precision, precision, answer_count, random_accuracy, subset=subset)
            yield create_result(
                Metric.median_absolute_error_seconds, median_error, answer_count, None, subset=subset
            )

    def _iter_joined_talks(self, min_seconds: int) -> Iterator[Talk]:
        """Join the whole seconds of consecutive talks, without native offsets. The last can be short."""
        chunks: list[FaceChunk] = []
        waveforms = []
        joined_seconds = 0
        for talk, native_offset in zip(self.talks, self.native_offsets, strict=True):
            seconds = int(talk.clip.duration)
            chunks += _move_chunks(
                talk.face_chunks, seconds * MOUTH_FRAME_RATE, joined_seconds * MOUTH_FRAME_RATE
            )
            waveforms.append(delay_waveform(talk.waveform, -native_offset, seconds * SAMPLE_RATE))
            joined_seconds += seconds
            if joined_seconds >= min_seconds or talk is self.talks[-1]:
                yield Talk("", replace(talk.clip, end=joined_seconds), chunks, np.concatenate(waveforms))
                chunks = []
                waveforms = []
                joined_seconds = 0


def _move_chunks(chunks: Sequence[FaceChunk], frame_count: int, first_index: int) -> Iterator[FaceChunk]:
    """Yield the first `frame_count` frames of `chunks`, starting at `first_index` instead of 0."""
    for chunk in chunks:
        frames = range(
            first_index + chunk.frame_range.start, first_index + min(chunk.frame_range.stop, frame_count)
        )
        segments = [
            replace(segment, first_index=first_index + segment.first_index) for segment in chunk.segments
        ]
        yield replace(chunk, frame_range=frames, segments=segments)


def _export_waveform(waveform: np.ndarray, segments: Sequence[OffsetSegment]) -> np.ndarray:
    """Return the audio that `Match.save` would encode."""
    with TemporaryDirectory() as directory:
        path = Path(directory) / "audio.wav"
        write_sound(path, waveform, SAMPLE_RATE)
        return np.concatenate(list(iter_retimed_audio(load(path), segments, SAMPLE_RATE, 1)), 1)[0]


def _measure_lags(waveform: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the seconds by which `waveform` is late, for one second of `reference` every PROBE_SECONDS."""
    radius = MAX_PROBE_LAG_SECONDS * SAMPLE_RATE
    lags = []
    for start in range(radius, len(reference) - radius - SAMPLE_RATE, PROBE_SECONDS * SAMPLE_RATE):
        # Magnitudes, unlike signed samples, stay correlated when the speed differs slightly.
        probe = np.abs(reference[start : start + SAMPLE_RATE])
        context = np.abs(waveform[start - radius : start + SAMPLE_RATE + radius])
        window = np.ones(SAMPLE_RATE)
        variances = (
            correlate(context**2, window, "valid") - correlate(context, window, "valid") ** 2 / SAMPLE_RATE
        )
        correlations = correlate(context, probe - probe.mean(), "valid") / np.sqrt(variances.clip(1e-4))
        lags.append((correlations.argmax() - radius) / SAMPLE_RATE)
    return np.array(lags)
