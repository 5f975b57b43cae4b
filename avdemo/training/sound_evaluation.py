"""`avdemo evaluate sounds`: a sound model on labelled recordings, beside the linear classifier."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from scipy.io import wavfile
from sklearn.metrics import average_precision_score
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.features.audio_activity import compute_audibility, predict_sound_classes
from avdemo.features.audio_windows import iter_audio_features
from avdemo.features.base import concatenate_features
from avdemo.media import load
from avdemo.models.base import SAMPLE_RATE
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.models.sound_model import SoundModel
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.training.augmentation import convert_to_gain
from avdemo.training.report import Baseline, EvaluationReport, Metric, MetricResult, ReportSection
from avdemo.training.sound_dataset import MAX_RECORDING_SECONDS, SoundRecording, read_sound_recordings
from avdemo.weights import WeightsSource

MIXTURE_SAMPLES = 4 * SAMPLE_RATE
MIXTURE_LEVELS_DB = (0, -6)  # of the second sound, by turns
MIN_AUDIBILITY = 0.5


class RecordingScores(NamedTuple):
    """(K,) statistics of the smoothed probabilities that Locate uses, over a recording's audible windows."""

    mean: np.ndarray
    peak: np.ndarray


class _Trial(NamedTuple):
    path: Path
    class_names: tuple[str, ...]


@dataclass(frozen=True)
class _Predictions:
    """One model's scores of N trials."""

    model: SoundModel
    targets: np.ndarray  # (N, K) bool
    mean: np.ndarray  # (N, K)
    peak: np.ndarray  # (N, K)

    @property
    def is_confident(self) -> np.ndarray:
        return self.peak >= self.model.config.min_class_probability

    def build_result(self, metric: Metric, subset: str, value: float, baseline: Baseline) -> MetricResult:
        return MetricResult(
            metric=metric,
            value=value,
            sample_size=len(self.targets),
            baseline=baseline,
            method=self.model.model_type,
            subset=subset,
        )


def evaluate_sounds(
    data_directory: Path,
    split: str = "test",
    projection: WeightsSource = None,
    *,
    runtime: Runtime | None = None,
) -> EvaluationReport:
    """Score `projection` and the default sound-projection on the labelled rows of `split`.

    A recording is known if both models have its class, and unknown if `projection` lacks it.
    """
    runtime = resolve_runtime(runtime)
    model_runtime, model = runtime.load_sound_tagger(projection)
    models = list({item.model_type: item for item in (runtime.load_model(SoundClassifier), model)}.values())
    recordings = read_sound_recordings([data_directory], [split])
    known = [item for item in recordings if all(item.class_name in other.class_names for other in models)]
    if not known:
        raise InputError(f"data_directory {data_directory} has no {split!r} row with the label of a class.")
    videos = [recording for recording in known if load(recording.path).has_frames]
    sounds = [recording for recording in known if recording not in videos]
    unknown = [recording for recording in recordings if recording.class_name not in model.class_names]
    ranking: list[MetricResult] = []
    detection: list[MetricResult] = []
    with TemporaryDirectory() as directory:
        subsets = {
            "clean": _list_trials(sounds),
            "mixed": list(_write_mixtures(sounds, Path(directory))),
            "videos": _list_trials(videos),
            "unknown": _list_trials(unknown),
        }
        for subset, trials in subsets.items():
            for item in models if trials else ():
                predictions = _predict_trials(model_runtime if item is model else runtime, item, trials)
                detection += _measure_detection(predictions, subset)
                if subset != "unknown":
                    ranking += _measure_ranking(predictions, subset)
    sections = [
        ReportSection(key="ranking", title="Ranking of classes and recordings", results=ranking),
        ReportSection(key="detection", title="Class names at min_class_probability", results=detection),
    ]
    return EvaluationReport(task="sounds", split=split, sections=sections)


def score_recording(runtime: Runtime, model: SoundModel, path: Path) -> RecordingScores:
    clip = load(path, end=MAX_RECORDING_SECONDS)
    audio = concatenate_features(
        list(iter_audio_features(runtime.features, clip, model.config.context_seconds))
    )
    is_audible = compute_audibility(audio, audio.window_times) >= MIN_AUDIBILITY
    if not is_audible.any():
        return RecordingScores(np.zeros(len(model.class_names)), np.zeros(len(model.class_names)))
    probabilities = predict_sound_classes(audio, model, audio.window_times[is_audible]).numpy()
    return RecordingScores(probabilities.mean(0), probabilities.max(0))


def _list_trials(recordings: Sequence[SoundRecording]) -> list[_Trial]:
    return [_Trial(recording.path, (recording.class_name,)) for recording in recordings]


def _write_mixtures(recordings: Sequence[SoundRecording], directory: Path) -> Iterator[_Trial]:
    """Mix disjoint random pairs of different classes. Both sounds last for the whole mixture."""
    order = np.random.default_rng(0).permutation(len(recordings))
    for index, pair in enumerate(order[: len(order) // 2 * 2].reshape(-1, 2)):
        first, second = (recordings[item] for item in pair)
        if first.class_name != second.class_name:
            gain = convert_to_gain(MIXTURE_LEVELS_DB[index % len(MIXTURE_LEVELS_DB)])
            mixture = _read_loop(first.path) + gain * _read_loop(second.path)
            path = directory / f"{index}.wav"
            wavfile.write(path, SAMPLE_RATE, (mixture / (np.abs(mixture).max() + 1e-9)).astype(np.float32))
            yield _Trial(path, (first.class_name, second.class_name))


def _read_loop(path: Path) -> np.ndarray:
    """Return MIXTURE_SAMPLES of the recording without its digital silence, at unit variance."""
    waveform = load(path, end=MAX_RECORDING_SECONDS).sound(SAMPLE_RATE)
    loop = np.resize(np.trim_zeros(waveform), MIXTURE_SAMPLES)
    return loop / (loop.std() + 1e-9)


def _predict_trials(runtime: Runtime, model: SoundModel, trials: Sequence[_Trial]) -> _Predictions:
    scores = [score_recording(runtime, model, trial.path) for trial in tqdm(trials, "Scoring", disable=None)]
    targets = np.array([np.isin(model.class_names, trial.class_names) for trial in trials])
    return _Predictions(model, targets, *map(np.stack, zip(*scores, strict=True)))


def _measure_ranking(predictions: _Predictions, subset: str) -> list[MetricResult]:
    """Accuracy is the fraction of a trial's C classes that are among its C best, so top-1 for one class."""
    targets = predictions.targets
    class_indices = np.flatnonzero(targets.any(0))
    precisions = [
        average_precision_score(targets[:, index], predictions.mean[:, index]) for index in class_indices
    ]
    ranks = np.argsort(np.argsort(-predictions.mean, axis=1), axis=1)
    accuracy = (ranks < targets.sum(1, keepdims=True))[targets].mean()
    prevalence = Baseline(name="random", value=targets[:, class_indices].mean())
    majority = Baseline(name="most frequent class", value=targets.mean(0).max())
    return [
        predictions.build_result(Metric.map, subset, float(np.mean(precisions)), prevalence),
        predictions.build_result(Metric.accuracy, subset, float(accuracy), majority),
    ]


def _measure_detection(predictions: _Predictions, subset: str) -> list[MetricResult]:
    is_confident = predictions.is_confident
    always = Baseline(name="naming every class", value=1)
    if subset == "unknown":
        return [
            predictions.build_result(Metric.false_positive_rate, subset, is_confident.any(1).mean(), always)
        ]
    targets = predictions.targets
    precision = (is_confident & targets).sum() / max(is_confident.sum(), 1)
    return [
        predictions.build_result(Metric.recall, subset, is_confident[targets].mean(), always),
        predictions.build_result(
            Metric.precision, subset, precision, Baseline(name=always.name, value=targets.mean())
        ),
    ]
