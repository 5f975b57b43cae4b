"""`avdemo evaluate curiosity`: scores in training, scores in new episodes, and discriminator accuracy."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import trange

from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.curiosity.audio_features import SILENCE_INDEX, SoundCodebook
from avdemo.tasks.curiosity.comparison import group_scored_runs
from avdemo.tasks.curiosity.games import format_title
from avdemo.tasks.curiosity.intrinsic_rewards import Transitions
from avdemo.tasks.curiosity.model import Agent, Reward
from avdemo.tasks.curiosity.pipeline import play_game
from avdemo.tasks.curiosity.saved_runs import TASK_NAME, RunSummary, find_agent_files, read_runs
from avdemo.training.report import Baseline, EvaluationReport, Metric, MetricResult, ReportSection

DEFAULT_EPISODE_COUNT = 30
CHANCE_BASELINE = Baseline(name="chance", value=0.5)
RANDOM_BASELINE_NAME = "random play"


def evaluate_curiosity(
    data_directory: Path | None = None,
    episode_count: int = DEFAULT_EPISODE_COUNT,
    *,
    runtime: Runtime | None = None,
) -> EvaluationReport:
    """Evaluate saved runs.

    Args:
        data_directory: A directory of runs. By default, the shipped ones.
        episode_count: The new episodes that each agent plays.
        runtime: By default, the shared runtime.

    Returns:
        The sections "training", "new_episodes" and "discriminator", except those without results.

    Raises:
        InputError: `data_directory` has no runs, or a damaged one.
    """
    runtime = resolve_runtime(runtime)
    runs = sorted(read_runs(data_directory).values(), key=_get_run_setting)
    training_results = [
        result for _, group in groupby(runs, _get_run_setting) for result in _evaluate_training(list(group))
    ]
    episode_results: list[MetricResult] = []
    discriminator_results: list[MetricResult] = []
    for game in dict.fromkeys(run.game for run in runs):
        title = format_title(game)
        agent_paths = find_agent_files(game, data_directory)
        scores = {}
        for reward in [reward for reward in Reward if reward in agent_paths or reward is Reward.random]:
            seeds = trange(episode_count, desc=f"{title}, {reward}", leave=False, disable=None)
            episodes = [
                play_game(game, reward, seed, weights=data_directory, runtime=runtime) for seed in seeds
            ]
            scores[reward] = np.array([episode.score for episode in episodes])
            if reward is Reward.she:
                discriminator = runtime.load_model(Agent, agent_paths[reward]).get_submodule("reward_model")
                fields = zip(*(episode.transitions for episode in episodes), strict=True)
                transitions = Transitions(*map(torch.cat, fields))
                discriminator_results += evaluate_discriminator(discriminator, transitions, title)
        episode_results += _summarize_scores(scores, title)
    sections = [
        ReportSection(
            key="training",
            title="The last fifth of each run's episodes; n counts seeds",
            results=training_results,
        ),
        ReportSection(
            key="new_episodes", title="New episodes, by each agent's lowest seed", results=episode_results
        ),
        ReportSection(
            key="discriminator",
            title="True against shuffled audio, on the non-silent steps of those episodes",
            results=discriminator_results,
        ),
    ]
    return EvaluationReport(
        task=TASK_NAME, split="test", sections=[section for section in sections if section.results]
    )


@torch.no_grad()
def evaluate_discriminator(
    discriminator: Callable[[Transitions], Tensor], transitions: Transitions, subset: str
) -> list[MetricResult]:
    """Silent steps are excluded, or "any sound is a true pair" would score well without the frame."""
    sound_indices = SoundCodebook().assign_spectra(transitions.spectra.numpy())
    audible_steps = np.flatnonzero(sound_indices != SILENCE_INDEX)
    shuffled_steps = np.random.default_rng(0).permutation(audible_steps)
    positives = transitions.select_rows(torch.from_numpy(audible_steps))
    positive_logits = discriminator(positives).numpy()
    negative_logits = discriminator(positives._replace(spectra=transitions.spectra[shuffled_steps])).numpy()
    accuracies = np.mean([positive_logits > 0, negative_logits <= 0], axis=0)
    has_different_sound = sound_indices[audible_steps] != sound_indices[shuffled_steps]
    different_subset = f"{subset}, different sounds"
    rows = [
        (Metric.accuracy, subset, accuracies),
        (Metric.accuracy, different_subset, accuracies[has_different_sound]),
        (
            Metric.pairwise_accuracy,
            different_subset,
            (positive_logits > negative_logits)[has_different_sound],
        ),
    ]
    return [
        MetricResult(
            metric=metric,
            value=float(values.mean()) if len(values) else None,
            sample_size=len(values),
            baseline=CHANCE_BASELINE,
            subset=row_subset,
        )
        for metric, row_subset, values in rows
    ]


def _get_run_setting(run: RunSummary) -> tuple[str, int]:
    return run.game, run.frames


def _evaluate_training(runs: Sequence[RunSummary]) -> Iterator[MetricResult]:
    """`runs` have one game and one length."""
    values_by_reward = {}
    seed_counts = {}
    for group in group_scored_runs(runs):
        seed_counts[group.reward] = len(group.scores)
        values_by_reward[group.reward] = {
            Metric.mean_return: group.mean_score,
            Metric.min_return: min(group.scores),
            Metric.max_return: max(group.scores),
            Metric.distinct_sound_count: float(np.mean([run.sound_curve[-1][1] for run in group.runs])),
        }
    subset = f"{format_title(runs[0].game)}, {runs[0].frames:,} frames"
    return _compare_with_random(values_by_reward, seed_counts, subset)


def _summarize_scores(scores_by_reward: dict[Reward, np.ndarray], subset: str) -> Iterator[MetricResult]:
    values_by_reward = {
        reward: {
            Metric.mean_return: float(scores.mean()),
            Metric.return_standard_error: float(scores.std() / len(scores) ** 0.5),
        }
        for reward, scores in scores_by_reward.items()
    }
    episode_counts = {reward: len(scores) for reward, scores in scores_by_reward.items()}
    return _compare_with_random(values_by_reward, episode_counts, subset)


def _compare_with_random(
    values_by_reward: dict[Reward, dict[Metric, float]], sample_sizes: dict[Reward, int], subset: str
) -> Iterator[MetricResult]:
    random_values = values_by_reward.get(Reward.random)
    for reward, values in values_by_reward.items():
        for metric, value in values.items():
            baseline = None
            if random_values and reward is not Reward.random:
                baseline = Baseline(name=RANDOM_BASELINE_NAME, value=random_values[metric])
            yield MetricResult(
                metric=metric,
                value=value,
                sample_size=sample_sizes[reward],
                baseline=baseline,
                method=reward.label,
                subset=subset,
            )
