"""Fit the thresholds of a model's config to validation data: `python -m tools.fit_thresholds --help`."""

import argparse
import shutil
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from avdemo.registry import EVALUATORS
from avdemo.runtime import Runtime
from avdemo.training.artifacts import save_trained_model
from avdemo.training.report import EvaluationReport, Metric

STEP_FACTORS = (0.8, 1.25)
MAX_STEP_COUNT = 4  # in one direction, for one field
MIN_GAIN = 0.005  # of the objective; a smaller gain is noise at these sample sizes


class Objective(NamedTuple):
    """The mean of an evaluator's results with these metrics, over its methods and subsets."""

    model_class: str  # "module:name"
    evaluator: str
    metrics: tuple[tuple[str, Metric], ...]  # section key and metric; higher is better
    method: str | None = None  # if set, only this method's results count
    field_names: tuple[str, ...] = ()  # searched by default; if empty, every float of the config
    sections: str | None = None  # if set, the evaluator runs only these
    is_projection: bool = False  # if so, the evaluator gets the model as `projection`, instead of its default

    def score_report(self, report: EvaluationReport) -> float:
        return fmean(
            result.value
            for section in report.sections
            for result in section.results
            if (section.key, result.metric) in self.metrics
            and self.method in (None, result.method)
            and result.value is not None
        )


LOCALIZATION_METRICS = (
    ("boxes", Metric.iou),
    ("presence", Metric.roc_auc),
    ("side_by_side", Metric.accuracy),
    ("shifted_copy", Metric.accuracy),
    ("two_sources", Metric.accuracy),
    ("flow_attention", Metric.accuracy),
)
OBJECTIVES = {
    "hear-the-flow": Objective(
        "avdemo.tasks.localization.model:HearTheFlowLocalizer",
        "localization",
        LOCALIZATION_METRICS,
        "hear-the-flow",
    ),
    "lvs": Objective(
        "avdemo.tasks.localization.model:LvsLocalizer", "localization", LOCALIZATION_METRICS, "lvs"
    ),
    "sound-tagger": Objective(
        "avdemo.models.sound_tagger:SoundTagger", "localization", LOCALIZATION_METRICS, "hear-the-flow"
    ),
    "sound-projection": Objective(
        "avdemo.models.sound_classifier:SoundClassifier",
        "localization",
        LOCALIZATION_METRICS,
        "hear-the-flow",
        is_projection=True,
    ),
    "uboco": Objective(
        "avdemo.models.uboco:EventEncoder",
        "grounding",
        (("actions", Metric.r1_at_0_5), ("scenes", Metric.map), ("scenes", Metric.specificity)),
        "eatr",
    ),
    "avc": Objective(
        "avdemo.tasks.matching.model:CorrespondenceModel",
        "matching",
        (("correspondence", Metric.balanced_accuracy), ("offsets", Metric.accuracy)),
        # `lag_bias_seconds` is measured on synchronized clips. Web video, which is often late, would bias it.
        field_names=("frame_logit_scale", "audio_logit_scale", "patch_logit_scale", "dissolve_cosine"),
        sections="correspondence,offsets",
    ),
    "lip-sync": Objective(
        "avdemo.models.lip_sync:LipSyncModel",
        "matching",
        (
            ("lip_offsets", Metric.answer_rate),
            ("lip_offsets", Metric.precision),
            ("dubbed_faces", Metric.balanced_accuracy),
        ),
        field_names=("frame_log_ratio_scale",),
        sections="lip_offsets,dubbed_faces",
    ),
    "avsa": Objective(
        "avdemo.tasks.spatial.model:AvsaModel", "spatial", (("yaw", Metric.accuracy),), "alignment"
    ),
    "cten": Objective(
        "avdemo.tasks.emotion.model:EmotionModel",
        "emotion",
        (("classification", Metric.accuracy), ("sentiment", Metric.accuracy)),
        "cten",
        (
            "min_voice_probability",
            "full_voice_probability",
            "native_tokens_per_word",
            "foreign_tokens_per_word",
        ),
    ),
    "foley-looks": Objective(
        "avdemo.ontology.prompt_embeddings:PromptEmbeddings",
        "foley",
        (("photos", Metric.accuracy),),
        "library",
    ),
}


def search_coordinates(
    values: dict[str, float], score_values: Callable[[dict[str, float]], float]
) -> dict[str, float]:
    """Scale each value in turn, in either direction, for as long as that raises the score by MIN_GAIN."""
    best_score = score_values(values)
    for name in list(values):
        initial_value = values[name]
        for factor in STEP_FACTORS:
            if values[name] != initial_value:
                break
            for _ in range(MAX_STEP_COUNT):
                candidate = values | {name: values[name] * factor}
                score = score_values(candidate)
                if score < best_score + MIN_GAIN:
                    break
                values = candidate
                best_score = score
        print(f"{name}: {initial_value:g} -> {values[name]:g} (objective {best_score:.3f})", flush=True)
    return values


def fit_thresholds(
    objective: Objective,
    data_directory: Path,
    output_directory: Path,
    runtime: Runtime,
    field_names: Sequence[str] = (),
) -> Path:
    """Search `field_names`, or the objective's fields, from the runtime's weights; return the file."""
    model = runtime.load_model(resolve_name(objective.model_class))
    evaluate = resolve_name(EVALUATORS[objective.evaluator].function)
    if objective.sections:
        evaluate = partial(evaluate, sections=objective.sections)
    values = {name: value for name, value in asdict(model.config).items() if isinstance(value, float)}
    unknown_names = sorted(set(field_names) - set(values))
    if unknown_names:
        raise SystemExit(f"--field must be one of {', '.join(values)}, got {unknown_names[0]!r}.")

    def build_model(changes: dict[str, float]) -> Any:
        candidate = type(model)(replace(model.config, **changes))
        candidate.load_state_dict(model.state_dict())
        return candidate

    with TemporaryDirectory() as directory:
        shutil.copytree(runtime.settings.weights_directory, directory, dirs_exist_ok=True)

        def score_values(changes: dict[str, float]) -> float:
            path = build_model(changes).save(Path(directory) / model.get_file_name(), runtime.encoders)
            candidate_runtime = Runtime(
                replace(runtime.settings, weights_directory=Path(directory)),
                image_encoder=runtime.encoders.image,
                audio_encoder=runtime.encoders.audio,
                sentence_encoder=runtime.encoders.sentence,
                speech_recognizer=runtime.encoders.speech,
            )
            options = {"projection": path} if objective.is_projection else {}
            report = evaluate(data_directory, split="val", runtime=candidate_runtime, **options)
            return objective.score_report(report)

        fitted_values = search_coordinates(
            {name: values[name] for name in field_names or objective.field_names or values}, score_values
        )
    metadata = {"fitted_from": model.digest}
    return save_trained_model(build_model(fitted_values), output_directory, runtime.encoders, metadata)


def main() -> None:
    parser = argparse.ArgumentParser(description="Fit a model's thresholds to the split val of a data set.")
    parser.add_argument("model", choices=OBJECTIVES)
    parser.add_argument("data", type=Path, help="the directory that `avdemo evaluate` takes")
    parser.add_argument("-o", "--output", type=Path, default="weights", metavar="DIR")
    parser.add_argument(
        "--weights", type=Path, metavar="DIR", help="every model's weights (the shipped ones)"
    )
    parser.add_argument(
        "--field", action="append", default=[], help="may be repeated (the model's thresholds)"
    )
    options = parser.parse_args()
    runtime = Runtime()
    if options.weights:
        runtime = Runtime(replace(runtime.settings, weights_directory=options.weights))
    path = fit_thresholds(OBJECTIVES[options.model], options.data, options.output, runtime, options.field)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
