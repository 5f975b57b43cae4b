"""Compares the agents of one game across seeds: scores, learning curves and a summary sentence."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from avdemo.tasks.curiosity.games import format_title
from avdemo.tasks.curiosity.model import Reward
from avdemo.tasks.curiosity.saved_runs import Curve, RunSummary
from avdemo.visualization.figure import ACCENT_COLOR
from avdemo.visualization.learning_curves import Chart, Series

REWARD_COLORS = {Reward.she: ACCENT_COLOR, Reward.icm: "#3b82f6", Reward.random: "#8b8b94"}


class RunGroup(NamedTuple):
    """The runs of one game with one reward."""

    reward: Reward
    runs: list[RunSummary]

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.runs if run.score is not None]

    @property
    def mean_score(self) -> float:
        return float(np.mean(self.scores))


def format_score(score: float) -> str:
    return f"{score:,.1f}" if abs(score) < 100 else f"{score:,.0f}"


def group_scored_runs(runs: Sequence[RunSummary]) -> list[RunGroup]:
    """Return a group for each reward that has a finished episode, in the order of `Reward`."""
    return [group for group in _group_by_reward(runs) if group.scores]


def build_learning_curves(runs: Sequence[RunSummary]) -> list[Chart]:
    """Return charts of each reward's mean across seeds, in a band from the minimum to the maximum."""

    def build_chart(title: str, get_curve: Callable[[RunSummary], Curve]) -> Chart:
        series = []
        for group in _group_by_reward(runs):
            curves = [curve for curve in map(get_curve, group.runs) if curve]
            if curves:
                series.append(_aggregate_curves(group.reward, curves))
        return Chart(title, runs[0].frames, series)

    return [
        build_chart("Game score", lambda run: run.score_curve),
        build_chart("Distinct sounds discovered", lambda run: run.sound_curve),
    ]


def describe_comparison(runs: Sequence[RunSummary]) -> str:
    """Compare See Hear Explore with both baselines. A difference is claimed only if every seed agrees."""
    she_group, icm_group, random_group = group_scored_runs(runs)

    def describe_relation(baseline: RunGroup) -> str:
        if min(she_group.scores) > max(baseline.scores):
            return "beats"
        if max(she_group.scores) < min(baseline.scores):
            return "loses to"
        return "is not clearly apart from"

    return (
        f"At {format_title(runs[0].game)}, See Hear Explore {describe_relation(random_group)} random play "
        f"and {describe_relation(icm_group)} future prediction, "
        f"over {len(she_group.runs)} seeds of {runs[0].frames:,} frames."
    )


def _group_by_reward(runs: Sequence[RunSummary]) -> list[RunGroup]:
    return [RunGroup(reward, [run for run in runs if run.reward is reward]) for reward in Reward]


def _aggregate_curves(reward: Reward, curves: Sequence[Curve]) -> Series:
    frame_counts = np.array(curves[0])[:, 0]
    values = np.array([np.interp(frame_counts, *np.array(curve).T) for curve in curves])
    points = np.column_stack([frame_counts, values.mean(0), values.min(0), values.max(0)])
    return Series(reward.label, REWARD_COLORS[reward], points.round(2).tolist())
