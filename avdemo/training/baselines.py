"""Metric results whose baseline is a random prediction."""

from typing import SupportsFloat

from avdemo.training.report import Baseline, Metric, MetricResult


def create_result(
    metric: Metric,
    value: SupportsFloat | None,
    sample_size: int,
    random_value: SupportsFloat | None,
    *,
    method: str = "",
    subset: str = "",
) -> MetricResult:
    """`random_value` is the metric's expected value for random predictions, or None if it has none."""
    return MetricResult(
        metric=metric,
        value=None if value is None else float(value),
        sample_size=sample_size,
        baseline=None if random_value is None else Baseline(name="random", value=float(random_value)),
        method=method,
        subset=subset,
    )
