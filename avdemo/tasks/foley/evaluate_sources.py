"""Evaluates which sources the library engine plays for labelled videos, whose audio it does not use."""

from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from avdemo.media import load
from avdemo.ontology.classes import Role, get_role
from avdemo.runtime import Runtime
from avdemo.tasks.foley.clip_labels import find_expected_classes
from avdemo.tasks.foley.pipeline import SoundtrackPlan
from avdemo.tasks.foley.source_selection import resolve_supported_class
from avdemo.tasks.foley.timeline import VisualTimeline
from avdemo.training.manifest import read_manifests
from avdemo.training.report import Baseline, Metric, MetricResult, ReportSection


class ClipOutcome(NamedTuple):
    expected_classes: Collection[str]  # those of the label that the engine supports; may be empty
    played_classes: Collection[str]
    suggested_classes: Collection[str] = ()


def evaluate_sources(clips_directory: Path, split: str, runtime: Runtime) -> ReportSection | None:
    """Return None if no clip of the split has a label that names a source."""
    outcomes = []
    for row in tqdm(
        [row for row in read_manifests(clips_directory) if row.split == split], "Sources", disable=None
    ):
        expected_classes = find_expected_classes(row.label)
        if expected_classes is None:
            continue
        plan = SoundtrackPlan.from_timeline(VisualTimeline.from_clips(load(row.get_path())), runtime=runtime)
        outcomes.append(
            ClipOutcome(
                [name for name in expected_classes if resolve_supported_class(name, plan.supported_classes)],
                {cue.label for cue in plan.cues},
                {cue.label for cue in plan.suggestions},
            )
        )
    if not any(outcome.expected_classes for outcome in outcomes):
        return None
    title = "Clips in which the labelled source is played (recall), or another source other than ambience"
    return ReportSection(key="sources", title=title, results=score_outcomes(outcomes))


def score_outcomes(outcomes: Sequence[ClipOutcome]) -> list[MetricResult]:
    """Recall omits clips whose source the engine lacks, such as speech. The baseline is one class."""
    class_counts = Counter(name for outcome in outcomes for name in outcome.expected_classes)
    ((baseline_class, _),) = class_counts.most_common(1)
    constant_outcomes = [ClipOutcome(outcome.expected_classes, [baseline_class]) for outcome in outcomes]
    accepted_outcomes = [
        ClipOutcome(outcome.expected_classes, [*outcome.played_classes, *outcome.suggested_classes])
        for outcome in outcomes
    ]
    rows = (
        (Metric.recall, _list_hits, outcomes, "played"),
        (Metric.false_positive_rate, _list_false_positives, outcomes, "played"),
        (Metric.recall, _list_hits, accepted_outcomes, "played or suggested"),
    )
    return [
        MetricResult(
            metric=metric,
            value=float(np.mean(list_values(scored_outcomes))),
            sample_size=len(list_values(scored_outcomes)),
            baseline=Baseline(
                name=f"always {baseline_class}", value=float(np.mean(list_values(constant_outcomes)))
            ),
            method=method,
        )
        for metric, list_values, scored_outcomes, method in rows
    ]


def _list_hits(outcomes: Sequence[ClipOutcome]) -> list[bool]:
    return [
        any(name in outcome.expected_classes for name in outcome.played_classes)
        for outcome in outcomes
        if outcome.expected_classes
    ]


def _list_false_positives(outcomes: Sequence[ClipOutcome]) -> list[bool]:
    return [
        any(
            name not in outcome.expected_classes and get_role(name) is not Role.ambience
            for name in outcome.played_classes
        )
        for outcome in outcomes
    ]
