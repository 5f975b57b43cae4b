import json

import pytest
from pydantic import ValidationError

from avdemo.training.report import Baseline, EvaluationReport, Metric, MetricResult, ReportSection

RESULTS = [
    MetricResult(
        metric=Metric.r1_at_0_5, value=0.456, sample_size=40, baseline=Baseline(name="a|b", value=0.1)
    ),
    MetricResult(metric=Metric.precision, value=None, sample_size=0, baseline=None),
]
REPORT = EvaluationReport(
    task="grounding", split="val", sections=[ReportSection(key="moments", title="Moments", results=RESULTS)]
)


def test_json_has_snake_case_keys_and_full_precision():
    assert json.loads(REPORT.to_json())["sections"][0]["results"][0] == {
        "metric": "r1_at_0_5",
        "value": 0.456,
        "sample_size": 40,
        "baseline": {"name": "a|b", "value": 0.1},
        "method": "",
        "subset": "",
    }


def test_markdown_shows_value_sample_size_and_baseline():
    assert REPORT.to_markdown().splitlines()[-2:] == [
        r"| r1_at_0_5 | 0.46  | 40 | 0.10 (a\|b) |",
        r"| precision | n/a   | 0  |             |",
    ]


def test_result_is_found_by_section_and_metric():
    assert REPORT.get_result("moments", Metric.precision) == RESULTS[1]


def test_unknown_metric_key_is_rejected():
    with pytest.raises(ValidationError, match="metric"):
        MetricResult(metric="Right if so", value=1, sample_size=1, baseline=None)
