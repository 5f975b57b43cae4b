"""Scores the predicted labels and their confidence, against labels, ratings and neutral videos."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.metrics import confusion_matrix

from avdemo.tasks.emotion.evaluation_subsets import EvaluationSubset
from avdemo.tasks.emotion.inputs import Modality, ProbeScores
from avdemo.tasks.emotion.labels import LABELS, MIN_POLAR_SENTIMENT, NEGATIVE_LABELS, NEUTRAL_INDEX
from avdemo.tasks.emotion.model import Cten
from avdemo.training.metrics import compute_accuracy, compute_ece
from avdemo.training.report import Baseline, Metric, MetricResult


def evaluate_classification(
    network: Cten, threshold: float, subsets: list[EvaluationSubset]
) -> Iterator[MetricResult]:
    for subset in subsets:
        yield from _evaluate_predictions(network, threshold, subset)
        for method, probabilities in _iter_unimodal_probabilities(network, subset):
            yield build_accuracy_result(subset, probabilities, method)
    if len(subsets) > 1:
        items = [item for subset in subsets for item in subset.items]
        videos = [video for subset in subsets for video in subset.videos]
        yield from _evaluate_predictions(network, threshold, EvaluationSubset("all", items, videos))


def evaluate_sentiment(
    network: Cten, threshold: float, subsets: list[EvaluationSubset]
) -> Iterator[MetricResult]:
    """`accuracy` is that of the sign of `compute_valence`, where the rating is at least 1 either way."""
    for subset in (subset for subset in subsets if subset.has_sentiment):
        ratings = np.array([item.sentiment for item in subset.items], float)
        is_polar = np.abs(ratings) >= MIN_POLAR_SENTIMENT
        is_positive = ratings[is_polar] > 0
        combined = predict_probabilities(network, subset.videos)
        methods = [("cten", combined), *_iter_unimodal_probabilities(network, subset)]
        for method, probabilities in methods if is_polar.any() else []:
            yield MetricResult(
                metric=Metric.accuracy,
                value=np.mean((compute_valence(probabilities[is_polar]) > 0) == is_positive),
                sample_size=len(is_positive),
                baseline=Baseline(
                    name="majority sign", value=max(is_positive.mean(), 1 - is_positive.mean())
                ),
                method=method,
                subset=subset.name,
            )
        yield from _evaluate_confidence(subset, combined, threshold)


def evaluate_confusion(network: Cten, subsets: list[EvaluationSubset]) -> Iterator[MetricResult]:
    for subset in subsets:
        predictions = predict_probabilities(network, subset.videos).argmax(1)
        counts = confusion_matrix(subset.label_indices, predictions, labels=range(len(LABELS)))
        for true_index, predicted_index in np.argwhere(counts):
            sample_size = int(counts[true_index].sum())
            yield MetricResult(
                metric=Metric.prediction_rate,
                value=counts[true_index, predicted_index] / sample_size,
                sample_size=sample_size,
                baseline=None,
                subset=f"{subset.name}: {LABELS[true_index]} as {LABELS[predicted_index]}",
            )


def evaluate_valence(network: Cten, subset: EvaluationSubset) -> MetricResult:
    predicted_valence = compute_valence(predict_probabilities(network, subset.videos))
    rated_valence = np.array([item.valence for item in subset.items])
    return MetricResult(
        metric=Metric.pearson_r,
        value=np.corrcoef(predicted_valence, rated_valence)[0, 1],
        sample_size=len(subset.items),
        baseline=Baseline(name="random", value=0),
        subset=subset.name,
    )


def evaluate_everyday_videos(
    network: Cten, threshold: float, videos: list[ProbeScores]
) -> Iterator[MetricResult]:
    """`specificity` counts predictions of neutral, and `false_positive_rate` confident other ones."""
    if not videos:
        return
    probabilities = predict_probabilities(network, videos)
    is_neutral = probabilities.argmax(1) == NEUTRAL_INDEX
    is_false_positive = ~is_neutral & (probabilities.max(1) >= threshold)
    neutral_rate = 1 / len(LABELS)
    for metric, outcomes, chance_rate in (
        (Metric.specificity, is_neutral, neutral_rate),
        (Metric.false_positive_rate, is_false_positive, 1 - neutral_rate),
    ):
        baseline = Baseline(name="random label", value=chance_rate)
        yield MetricResult(metric=metric, value=outcomes.mean(), sample_size=len(videos), baseline=baseline)


def compute_valence(probabilities: np.ndarray) -> np.ndarray:
    """Return (N,) probabilities of happiness minus those of NEGATIVE_LABELS."""
    return probabilities[:, LABELS.index("happiness")] - probabilities[
        :, np.isin(LABELS, NEGATIVE_LABELS)
    ].sum(1)


def predict_probabilities(network: Cten, videos: list[ProbeScores]) -> np.ndarray:
    return np.stack([network.predict_probabilities(video).numpy() for video in videos])


def build_accuracy_result(
    subset: EvaluationSubset, probabilities: np.ndarray, method: str = ""
) -> MetricResult:
    labels = subset.label_indices
    return MetricResult(
        metric=Metric.accuracy,
        value=compute_accuracy(probabilities, labels),
        sample_size=len(labels),
        baseline=Baseline(name="majority class", value=np.bincount(labels).max() / len(labels)),
        method=method,
        subset=subset.name,
    )


def _iter_unimodal_probabilities(network: Cten, subset: EvaluationSubset) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a method's name and its probabilities for each modality, if the subset has several."""
    modalities = [
        modality for modality in Modality if any(video.has_modality(modality) for video in subset.videos)
    ]
    for modality in modalities if len(modalities) > 1 else []:
        videos = [video.keep_modalities(modality) for video in subset.videos]
        yield f"{modality} only", predict_probabilities(network, videos)


def _evaluate_predictions(
    network: Cten, threshold: float, subset: EvaluationSubset
) -> Iterator[MetricResult]:
    probabilities = predict_probabilities(network, subset.videos)
    yield build_accuracy_result(subset, probabilities, "cten")
    yield MetricResult(
        metric=Metric.ece,
        value=compute_ece(probabilities, subset.label_indices),
        sample_size=len(subset.items),
        baseline=None,
        method="cten",
        subset=subset.name,
    )
    yield from _evaluate_confidence(subset, probabilities, threshold)


def _evaluate_confidence(
    subset: EvaluationSubset, probabilities: np.ndarray, threshold: float
) -> Iterator[MetricResult]:
    """`answer_rate` is the fraction of confident predictions, and `precision` is their accuracy."""
    is_accepted = np.array(
        [[item.accepts_label(index) for index in range(len(LABELS))] for item in subset.items]
    )
    is_confident = probabilities.max(1) >= threshold
    is_correct = is_accepted[is_confident, probabilities[is_confident].argmax(1)]
    build_result = partial(MetricResult, method="cten", subset=subset.name)
    yield build_result(
        metric=Metric.answer_rate, value=is_confident.mean(), sample_size=len(is_confident), baseline=None
    )
    yield build_result(
        metric=Metric.precision,
        value=is_correct.mean() if len(is_correct) else None,
        sample_size=len(is_correct),
        baseline=Baseline(name="majority class", value=is_accepted.mean(0).max()),
    )
