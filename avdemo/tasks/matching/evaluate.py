"""`avdemo evaluate matching`: correspondence, offsets and retrieval."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.media import Clip, load, write_sound
from avdemo.media.borders import crop_borders
from avdemo.models.base import SAMPLE_RATE
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.matching.calibration import replace_audio
from avdemo.tasks.matching.evaluate_talkers import LIP_TOLERANCE_SECONDS, TalkerTrials
from avdemo.tasks.matching.pipeline import MatchAnalyzer
from avdemo.tasks.matching.result import Match
from avdemo.tasks.matching.retrieval import Matches, match_clips
from avdemo.tasks.matching.sync_model import LAGS, OFFSET_TOLERANCE_SECONDS
from avdemo.tasks.matching.synthetic_offsets import OFFSET_SIGNS, sample_offset, score_waveform
from avdemo.tasks.matching.windows import AnalysisWindow, iter_windows
from avdemo.training.baselines import create_result
from avdemo.training.manifest import MANIFEST_NAME, ManifestRow, read_manifest
from avdemo.training.metrics import compute_ece, compute_roc_auc
from avdemo.training.negatives import sample_negatives
from avdemo.training.report import EvaluationReport, Metric, MetricResult, ReportSection
from avdemo.weights import WeightsSource

SECTION_TITLES = {
    "correspondence": "Original against swapped audio",
    "offsets": f"Offsets, correct within {OFFSET_TOLERANCE_SECONDS} s",
    "dubbed_spans": "Time marked as dubbed or off screen",
    "retrieval": "Cross-modal retrieval",
    "lip_offsets": f"Offsets from lips alone, correct within {LIP_TOLERANCE_SECONDS} s",
    "dubbed_faces": "Faces with their own words against dubbed ones",
    "drift": "Error after the correction of a long clip",
}
TALKER_SECTIONS = "lip_offsets", "dubbed_faces", "drift"
NEGATIVES_PER_CLIP = 2
MAX_CLIP_SECONDS = 15  # the start of each clip is used, which is one analysis window
TOP_CONFIDENCE_FRACTION = 0.3
TALKING_LABEL_WORD = "speaking"  # clips whose label lacks it are also scored apart
MIN_DUBBED_CLIP_SECONDS = 7.5
DUBBED_SPAN_FRACTIONS = 0.3, 0.7  # the start and end, relative to the clip


class Recording(NamedTuple):
    clip: Clip
    label: str
    waveform: np.ndarray  # at SAMPLE_RATE
    cropped_clip: Clip


@dataclass
class TrialRunner:
    """Runs the trials on the `clips` of a split. Those that several sections need run once."""

    analyzer: MatchAnalyzer
    rows: list[ManifestRow]

    @cached_property
    def recordings(self) -> list[Recording]:
        clips = [load(row.get_path(), end=MAX_CLIP_SECONDS) for row in self.rows]
        return [
            Recording(clip, row.label, clip.sound(SAMPLE_RATE), crop_borders(clip))
            for clip, row in zip(clips, self.rows, strict=True)
        ]

    @cached_property
    def positives(self) -> list[Match]:
        return [
            self.analyzer.check_clip(item.clip) for item in tqdm(self.recordings, "As recorded", disable=None)
        ]

    @cached_property
    def negatives(self) -> dict[tuple[int, int], Match]:
        """The results with other clips' audio, by the indices of the video and the audio."""
        negative_indices = sample_negatives([""] * len(self.rows), NEGATIVES_PER_CLIP)
        pairs = [(index, other) for index, others in enumerate(negative_indices) for other in others]
        return {pair: self.check_pair(*pair) for pair in tqdm(pairs, "Swapped audio", disable=None)}

    def check_pair(self, video_index: int, audio_index: int, offset: float = 0.0) -> Match:
        """Check one clip's frames with another's audio, late by `offset`. Cached features are shifted."""
        recording = self.recordings[video_index]
        audio = self._load_window(audio_index).audio
        lips = score_waveform(
            recording.clip,
            self.analyzer.iter_faces(recording.cropped_clip),
            self.recordings[audio_index].waveform,
            offset,
            self.analyzer.lip_model,
        )
        window = replace_audio(self._load_window(video_index), audio, offset)
        return self.analyzer.build_match(recording.clip, recording.cropped_clip, [window], lips)

    def check_with_audio(self, clip: Clip, waveform: np.ndarray) -> Match:
        with TemporaryDirectory() as directory:
            audio_path = Path(directory) / "audio.wav"
            write_sound(audio_path, waveform, SAMPLE_RATE)
            return self.analyzer.check_clip(load(clip.path, audio_path, end=clip.end))

    def _load_window(self, index: int) -> AnalysisWindow:
        clip = self.recordings[index].cropped_clip
        return next(iter_windows(self.analyzer.runtime.features, clip, self.analyzer.model.config))


def evaluate_matching(
    data_directory: Path,
    split: str = "test",
    weights: WeightsSource = None,
    projection: WeightsSource = None,
    lip_sync: WeightsSource = None,
    sections: str | None = None,
    runtime: Runtime | None = None,
) -> EvaluationReport:
    """Evaluate on the rows of clips/manifest.jsonl and talkers/manifest.jsonl that have this `split`.

    `sections` has keys of SECTION_TITLES, separated by commas. By default, those of TALKER_SECTIONS are
    omitted if there are no talkers.
    """
    analyzer = MatchAnalyzer.load(resolve_runtime(runtime), weights, projection, lip_sync)
    keys = _select_sections(sections, has_talkers=bool(_read_rows(data_directory / "talkers", split)))
    runner = TrialRunner(analyzer, _read_rows(data_directory / "clips", split))
    talkers = TalkerTrials(analyzer, _read_rows(data_directory / "talkers", split))
    for key in keys:
        name, rows = ("talkers", talkers.rows) if key in TALKER_SECTIONS else ("clips", runner.rows)
        if len(rows) < 2:
            raise InputError(
                f"{data_directory} has fewer than two {split} rows to score in {name}/{MANIFEST_NAME}."
            )

    def evaluate_retrieval() -> Iterator[MetricResult]:
        clips = [recording.clip for recording in runner.recordings]
        return _score_retrieval(match_clips(clips, weights=weights, projection=projection, runtime=runtime))

    evaluators: dict[str, Callable[[], Iterable[MetricResult]]] = {
        "correspondence": partial(_evaluate_correspondence, runner),
        "offsets": partial(_evaluate_offsets, runner),
        "dubbed_spans": partial(_evaluate_dubbed_spans, runner),
        "retrieval": evaluate_retrieval,
        "lip_offsets": talkers.evaluate_offsets,
        "dubbed_faces": talkers.evaluate_dubbing,
        "drift": talkers.evaluate_drift,
    }
    report_sections = [
        ReportSection(key=key, title=SECTION_TITLES[key], results=list(evaluators[key]())) for key in keys
    ]
    return EvaluationReport(task="matching", split=split, sections=report_sections)


def _read_rows(directory: Path, split: str) -> list[ManifestRow]:
    path = directory / MANIFEST_NAME
    return [row for row in read_manifest(path) if row.split == split and row.file] if path.is_file() else []


def _select_sections(sections: str | None, has_talkers: bool) -> list[str]:
    if sections is None:
        return [key for key in SECTION_TITLES if has_talkers or key not in TALKER_SECTIONS]
    keys = [key.strip() for key in sections.split(",")]
    if not set(keys) <= SECTION_TITLES.keys():
        raise InputError(f"sections must be a list of {', '.join(SECTION_TITLES)}, got {sections!r}.")
    return keys


def _evaluate_correspondence(runner: TrialRunner) -> Iterator[MetricResult]:
    negatives = list(runner.negatives.values())
    labels = [row.label for row in runner.rows]
    other_label_negatives = [
        result
        for (index, other), result in runner.negatives.items()
        if not labels[index] or labels[index] != labels[other]
    ]
    yield from _score_correspondence(runner.positives, negatives, "any other clip")
    yield from _score_correspondence(runner.positives, other_label_negatives, "another label")
    answer_rate = np.mean([result.offset is not None for result in negatives])
    yield create_result(
        Metric.answer_rate, answer_rate, len(negatives), None, subset="offset for swapped audio"
    )


def _score_correspondence(positives: list[Match], negatives: list[Match], subset: str) -> list[MetricResult]:
    if not negatives:
        return []
    positive_scores = np.array([result.probability for result in positives])
    negative_scores = np.array([result.probability for result in negatives])
    recall = np.mean(positive_scores >= 0.5)
    specificity = np.mean(negative_scores < 0.5)
    roc_auc = compute_roc_auc(positive_scores.tolist(), negative_scores.tolist())
    balanced_scores = np.r_[np.resize(positive_scores, len(negatives)), negative_scores]
    balanced_labels = np.repeat([0, 1], len(negatives))
    ece = compute_ece(np.column_stack([balanced_scores, 1 - balanced_scores]), balanced_labels)
    count = len(positives) + len(negatives)
    return [
        create_result(Metric.balanced_accuracy, (recall + specificity) / 2, count, 0.5, subset=subset),
        create_result(Metric.recall, recall, len(positives), 0.5, subset=subset),
        create_result(Metric.specificity, specificity, len(negatives), 0.5, subset=subset),
        create_result(Metric.roc_auc, roc_auc, count, 0.5, subset=subset),
        create_result(Metric.ece, ece, count, None, subset=subset),
    ]


def _evaluate_offsets(runner: TrialRunner) -> Iterator[MetricResult]:
    """Each stream is trimmed at one end, so that neither silence nor length reveals the offset."""
    rng = np.random.default_rng(0)
    offsets = []
    results = []
    for index, recording in enumerate(tqdm(runner.recordings, "Offsets", disable=None)):
        for sign in OFFSET_SIGNS:
            offsets.append(sample_offset(recording.clip.duration, sign, rng))
            results.append(runner.check_pair(index, index, offsets[-1]))
    yield from _score_offsets(results, np.array(offsets), "shifted")
    is_talking = np.repeat([TALKING_LABEL_WORD in row.label for row in runner.rows], len(OFFSET_SIGNS))
    if is_talking.any() and not is_talking.all():
        other_results = list(compress(results, ~is_talking))
        yield from _score_offsets(other_results, np.array(offsets)[~is_talking], "shifted, without talkers")
    yield from _score_offsets(runner.positives, np.zeros(len(runner.rows)), "as recorded")


def _score_offsets(results: list[Match], expected_offsets: np.ndarray, subset: str) -> list[MetricResult]:
    is_answered = np.array([result.offset is not None for result in results])
    errors = np.array([result.likeliest_offset for result in results]) - expected_offsets
    is_correct = np.abs(errors) <= OFFSET_TOLERANCE_SECONDS
    random_accuracy = np.mean(np.abs(LAGS[:, None] - expected_offsets) <= OFFSET_TOLERANCE_SECONDS)
    answer_count = int(is_answered.sum())
    precision = is_correct[is_answered].mean() if answer_count else None
    median_error = np.median(errors[is_answered]) if answer_count else None
    top_count = math.ceil(TOP_CONFIDENCE_FRACTION * len(results))
    top_accuracy = is_correct[np.argsort([-result.confidence for result in results])[:top_count]].mean()
    is_corrected = np.array([bool(result.correction) for result in results])
    corrected_precision = is_correct[is_corrected].mean() if is_corrected.any() else None
    corrected_count = int(is_corrected.sum())
    corrected_subset = f"{subset}, corrected by default"
    top_subset = f"{subset}, most confident {TOP_CONFIDENCE_FRACTION:.0%}"
    return [
        create_result(Metric.answer_rate, is_answered.mean(), len(results), None, subset=subset),
        create_result(Metric.precision, precision, answer_count, random_accuracy, subset=subset),
        create_result(Metric.median_signed_error_seconds, median_error, answer_count, None, subset=subset),
        create_result(Metric.accuracy, is_correct.mean(), len(results), random_accuracy, subset=subset),
        create_result(Metric.accuracy, top_accuracy, top_count, random_accuracy, subset=top_subset),
        create_result(
            Metric.precision, corrected_precision, corrected_count, random_accuracy, subset=corrected_subset
        ),
    ]


def _evaluate_dubbed_spans(runner: TrialRunner) -> list[MetricResult]:
    """Replace the middle of each long clip's audio with that of a clip with another label."""
    recordings = runner.recordings
    recalls = []
    false_positive_rates = []
    original_false_positive_rates = []
    start_fraction, end_fraction = DUBBED_SPAN_FRACTIONS
    negative_indices = sample_negatives([recording.label for recording in recordings], 1)
    for (clip, _, waveform, _), original_result, indices in zip(
        recordings, runner.positives, negative_indices, strict=True
    ):
        if clip.duration < MIN_DUBBED_CLIP_SECONDS:
            continue
        negative_waveform = recordings[indices[0]].waveform if indices else waveform
        start = round(start_fraction * len(waveform))
        stop = round(end_fraction * len(waveform))
        gain = waveform.std() / max(negative_waveform.std(), 1e-9)
        dubbed_samples = gain * np.resize(negative_waveform, stop - start)
        result = runner.check_with_audio(clip, np.r_[waveform[:start], dubbed_samples, waveform[stop:]])
        is_dubbed = (start_fraction * clip.duration < result.times) & (
            result.times < end_fraction * clip.duration
        )
        is_marked = _compute_mismatch_mask(result)
        recalls.append(is_marked[is_dubbed].mean())
        false_positive_rates.append(is_marked[~is_dubbed].mean())
        original_false_positive_rates.append(_compute_mismatch_mask(original_result).mean())
    return [
        create_result(metric, np.mean(values) if values else None, len(values), None, subset=subset)
        for metric, values, subset in (
            (Metric.recall, recalls, "dubbed middle"),
            (Metric.false_positive_rate, false_positive_rates, "rest of the clip"),
            (Metric.false_positive_rate, original_false_positive_rates, "as recorded"),
        )
    ]


def _score_retrieval(matches: Matches) -> Iterator[MetricResult]:
    indices = sorted(set(matches.sounds) & set(matches.pictures))
    for subset, rank_clips in (
        ("audio to video", matches.pictures_for),
        ("video to audio", matches.sounds_for),
    ):
        ranks = np.array([rank_clips(index).index(index) for index in indices])
        for metric, top_count in (Metric.recall_at_1, 1), (Metric.recall_at_5, 5):
            random_recall = min(top_count / len(indices), 1.0)
            yield create_result(
                metric, np.mean(ranks < top_count), len(indices), random_recall, subset=subset
            )


def _compute_mismatch_mask(result: Match) -> np.ndarray:
    """Return whether each of `result.times` is within a span of `result.foreign`."""
    return np.ravel(result.foreign).searchsorted(result.times) % 2 == 1
