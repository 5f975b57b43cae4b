"""`avdemo evaluate emotion`: CTEN, each modality alone and the ablations, against trivial baselines."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from pathlib import Path

from avdemo.errors import InputError
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.emotion.attention_evaluation import (
    concatenate_videos,
    evaluate_ablations,
    evaluate_attention,
)
from avdemo.tasks.emotion.dataset import (
    is_project_layout,
    load_everyday_items,
)
from avdemo.tasks.emotion.evaluation_subsets import load_subsets, score_items
from avdemo.tasks.emotion.label_evaluation import (
    evaluate_classification,
    evaluate_confusion,
    evaluate_everyday_videos,
    evaluate_sentiment,
    evaluate_valence,
)
from avdemo.tasks.emotion.model import EmotionModel
from avdemo.tasks.emotion.people_evaluation import evaluate_people
from avdemo.training.report import EvaluationReport, MetricResult, ReportSection
from avdemo.weights import WeightsSource

SECTION_TITLES = {
    "classification": "Classification",
    "sentiment": "Unacted speech, against rated sentiment",
    "people": "Two people side by side, one of them heard",
    "confusion": "Confusion matrices: nonzero cells",
    "valence": "Happiness minus the negative labels, against rated valence",
    "attention": "One emotional clip among neutral clips",
    "ablations": "Ablations",
    "everyday": "Everyday videos, assumed to be neutral",
}


def evaluate_emotion(
    data_directory: Path,
    *,
    split: str = "test",
    weights: WeightsSource = None,
    sections: str | None = None,
    runtime: Runtime | None = None,
) -> EvaluationReport:
    """`data_directory` has labelled files, or has them in emotion/ and everyday videos in clips/.

    `sections` has keys of SECTION_TITLES, separated by commas. By default, all for which there is data.
    """
    keys = list(SECTION_TITLES) if sections is None else [key.strip() for key in sections.split(",")]
    if not set(keys) <= SECTION_TITLES.keys():
        raise InputError(f"sections must be a list of {', '.join(SECTION_TITLES)}, got {sections!r}.")
    runtime = resolve_runtime(runtime)
    model = runtime.load_model(EmotionModel, weights)
    network = model.get_network()
    threshold = model.config.confidence_threshold
    has_subdirectory = is_project_layout(data_directory)
    subsets = load_subsets(
        runtime, model, data_directory / "emotion" if has_subdirectory else data_directory, split
    )
    labeled_subsets = [subset for subset in subsets if not (subset.has_valence or subset.has_sentiment)]
    labeled_items = [item for subset in labeled_subsets for item in subset.items]
    get_concatenated_subset = cache(partial(concatenate_videos, runtime, model, labeled_subsets))

    def evaluate_everyday_section() -> Iterator[MetricResult]:
        items = load_everyday_items(data_directory) if has_subdirectory else []
        videos = score_items(runtime, model, [item for item in items if item.split == split])
        return evaluate_everyday_videos(network, threshold, videos)

    evaluators: dict[str, Callable[[], Iterable[MetricResult]]] = {
        "classification": partial(evaluate_classification, network, threshold, labeled_subsets),
        "sentiment": partial(evaluate_sentiment, network, threshold, subsets),
        "people": partial(evaluate_people, runtime, weights, labeled_items),
        "confusion": partial(evaluate_confusion, network, labeled_subsets),
        "valence": lambda: [evaluate_valence(network, subset) for subset in subsets if subset.has_valence],
        "attention": lambda: evaluate_attention(network, get_concatenated_subset()),
        "ablations": lambda: evaluate_ablations(model, labeled_subsets, get_concatenated_subset()),
        "everyday": evaluate_everyday_section,
    }
    all_sections = [
        ReportSection(key=key, title=SECTION_TITLES[key], results=list(evaluators[key]())) for key in keys
    ]
    return EvaluationReport(
        task="emotion", split=split, sections=[section for section in all_sections if section.results]
    )
