"""`avdemo evaluate localization`: every method through `localize`, beside trivial baselines."""

from functools import partial
from pathlib import Path

import torch

from avdemo.core.choices import ChoiceEnum
from avdemo.errors import InputError
from avdemo.media import load
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.localization.box_evaluation import score_boxes
from avdemo.tasks.localization.flow_evaluation import score_flow_attention
from avdemo.tasks.localization.model import LOCALIZER_CLASSES, Method
from avdemo.tasks.localization.pipeline import localize
from avdemo.tasks.localization.presence_evaluation import score_presence
from avdemo.tasks.localization.side_evaluation import score_pairs, score_shifted_copies
from avdemo.tasks.localization.speaker_evaluation import score_talkers
from avdemo.tasks.localization.trials import LocalizeFunctions
from avdemo.training.manifest import MANIFEST_NAME, read_manifest
from avdemo.training.report import EvaluationReport
from avdemo.weights import WeightsSource


class Section(ChoiceEnum):
    """The keys of the report's sections."""

    boxes = "boxes"
    presence = "presence"
    side_by_side = "side_by_side"
    two_sources = "two_sources"
    shifted_copy = "shifted_copy"
    flow_attention = "flow_attention"
    talkers = "talkers"

    @classmethod
    def get_parameter_name(cls) -> str:
        return "sections"


def evaluate_localization(
    data_directory: Path,
    split: str = "test",
    weights: WeightsSource = None,
    projection: WeightsSource = None,
    *,
    sections: str | None = None,
    runtime: Runtime | None = None,
) -> EvaluationReport:
    """Score on the subdirectories clips, boxes and talkers, whichever have a manifest.

    `sections` has keys of `Section`, separated by commas; by default, all.
    """
    selected = set(Section if sections is None else Section.parse_list(sections))
    runtime = resolve_runtime(runtime)
    functions: LocalizeFunctions = {
        method: partial(localize, method=method, weights=weights, projection=projection, runtime=runtime)
        for method in Method
    }
    clip_rows, box_rows, talker_rows = (
        [row for row in read_manifest(path) if row.split == split] if path.exists() else []
        for path in (data_directory / name / MANIFEST_NAME for name in ("clips", "boxes", "talkers"))
    )
    talker_rows = [row for row in talker_rows if row.file and row.speaker]
    if len(clip_rows) < 2 and len(box_rows) < 2 and not talker_rows:
        raise InputError(
            f"{data_directory} has no {split} rows to score; "
            f"it needs clips/{MANIFEST_NAME}, boxes/{MANIFEST_NAME} or talkers/{MANIFEST_NAME}."
        )
    clips = [load(row.get_path()) for row in clip_rows]
    labels = [row.label for row in clip_rows]
    trial_directory = runtime.settings.feature_directory
    report_sections = []
    if box_rows and Section.boxes in selected:
        report_sections.append(score_boxes(box_rows, functions))
    if clips and Section.presence in selected:
        methods = [Method.hear_the_flow] if _is_presence_shared(weights, runtime) else Method
        report_sections.append(score_presence(clips, labels, {name: functions[name] for name in methods}))
    if clips and {Section.side_by_side, Section.two_sources} & selected:
        pair_sections = score_pairs(clips, labels, functions, trial_directory)
        report_sections += [section for section in pair_sections if section.key in selected]
    if clips and Section.shifted_copy in selected:
        report_sections.append(score_shifted_copies(clips, functions, trial_directory))
    if clips and Section.flow_attention in selected:
        report_sections.append(score_flow_attention(clips, labels, weights, projection, runtime))
    if talker_rows and Section.talkers in selected:
        report_sections.append(score_talkers(talker_rows, functions[Method.hear_the_flow]))
    return EvaluationReport(task="localization", split=split, sections=report_sections)


def _is_presence_shared(weights: WeightsSource, runtime: Runtime) -> bool:
    """Whether the methods have one config and one synchrony model, which determine `present`."""
    first, second = (runtime.load_model(model_class, weights) for model_class in LOCALIZER_CLASSES.values())
    if not (first.synchrony and second.synchrony and first.config == second.config):
        return False
    return all(map(torch.equal, first.synchrony.parameters(), second.synchrony.parameters()))
