"""Score Moments' visual search on short queries and on translated captions.

    python -m tools.evaluate_queries data/captioned --split test

Each query is run on a 2 s excerpt of an MSR-VTT clip. The files in query_labels are model-labelled: what an
excerpt does and does not show, and translations of MSR-VTT's captions.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

import avdemo
from avdemo.media import Clip
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.grounding.visual_search import encode_query
from avdemo.training.manifest import MANIFEST_NAME, ManifestRow, read_manifest
from avdemo.training.report import Baseline, EvaluationReport, Metric, MetricResult, ReportSection

LABEL_DIRECTORY = Path(__file__).with_name("query_labels")


class Trial(NamedTuple):
    subset: str
    clip: Clip
    query: str
    is_present: bool


def evaluate_queries(
    data_directory: Path, split: str, label_directory: Path = LABEL_DIRECTORY, runtime: Runtime | None = None
) -> EvaluationReport:
    """`data_directory` has the captioned clips and their manifest."""
    runtime = resolve_runtime(runtime)
    short_rows, translated_rows = (
        [row for row in read_manifest(label_directory / f"{name}.jsonl") if row.split == split]
        for name in ("short-queries", "translated-captions")
    )
    trials = [
        *iter_short_trials(data_directory, short_rows),
        *iter_caption_trials(data_directory, translated_rows),
    ]
    is_found = defaultdict[tuple[str, bool], list[bool]](list)
    for trial in tqdm(trials, "Searching", disable=None):
        is_found[trial.subset, trial.is_present].append(has_match(trial, runtime))
    results = [
        MetricResult(
            metric=Metric.recall if is_present else Metric.false_positive_rate,
            value=float(np.mean(flags)),
            sample_size=len(flags),
            baseline=Baseline(name="a coin toss", value=0.5),
            subset=subset,
        )
        for (subset, is_present), flags in is_found.items()
    ]
    section = ReportSection(key="queries", title="Present and absent queries", results=results)
    return EvaluationReport(task="queries", split=split, sections=[section])


def has_match(trial: Trial, runtime: Runtime) -> bool:
    """A query with too many tokens, as a translation may have, finds nothing."""
    try:
        encode_query(runtime.load_prompt_encoder(), trial.query)
    except avdemo.InputError:
        return False
    result = avdemo.find_moments(trial.clip, trial.query, senses="picture", method="events", runtime=runtime)
    return bool(result.moments)


def iter_short_trials(data_directory: Path, rows: Sequence[ManifestRow]) -> Iterator[Trial]:
    for row in rows:
        clip = load_excerpt(data_directory, row)
        for key in ("present", "absent"):
            for query in row.extra_fields[key]:
                yield Trial("one to three words", clip, query, is_present=key == "present")


def iter_caption_trials(data_directory: Path, rows: Sequence[ManifestRow]) -> Iterator[Trial]:
    """Each caption is present in its own excerpt, and absent from that of the previous row."""
    captions = {row.file: row.get_text("query") for row in read_manifest(data_directory / MANIFEST_NAME)}
    clips = [load_excerpt(data_directory, row) for row in rows]
    for index, row in enumerate(rows):
        for language, query in {"English": captions[row.file], **row.extra_fields["translations"]}.items():
            yield Trial(language, clips[index], query, is_present=True)
            yield Trial(language, clips[index - 1], query, is_present=False)


def load_excerpt(data_directory: Path, row: ManifestRow) -> Clip:
    return avdemo.load(data_directory / row.file, start=row.get_number("start"), end=row.get_number("end"))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    arguments = parser.parse_args()
    print(evaluate_queries(arguments.data_directory, arguments.split).to_markdown())


if __name__ == "__main__":
    main()
