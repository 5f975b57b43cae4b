import numpy as np
import pytest

import avdemo
from avdemo.tasks.curiosity.comparison import describe_comparison, group_scored_runs
from avdemo.tasks.curiosity.model import Agent, Reward
from avdemo.tasks.curiosity.saved_runs import SHIPPED_RUNS_DIRECTORY, RunSummary, read_runs


@pytest.mark.parametrize(
    ("she_scores", "expected_text"),
    [
        ((5, 6), "beats random play and loses to"),
        ((1, 8), "is not clearly apart from random play and is not"),
    ],
)
def test_a_difference_is_claimed_only_if_every_seed_agrees(she_scores, expected_text):
    scores = {Reward.she: she_scores, Reward.icm: (7, 9), Reward.random: (1, 2)}
    runs = [RunSummary("pong", reward, 0, 10, score, [], []) for reward in scores for score in scores[reward]]
    assert expected_text in describe_comparison(runs)


def test_every_shipped_game_has_two_seeds_of_each_reward_at_equal_length():
    runs = read_runs().values()
    games = {run.game for run in runs}
    assert len(games) >= 2
    assert {run.frames for run in runs} == {10**6}
    for game in games:
        groups = group_scored_runs([run for run in runs if run.game == game])
        assert [len(group.scores) for group in groups] == [2, 2, 2]


def test_only_summaries_and_weights_are_shipped():
    assert {path.suffix for path in SHIPPED_RUNS_DIRECTORY.glob("*/*")} == {".json", ".safetensors"}


@pytest.mark.parametrize(
    "path", sorted(SHIPPED_RUNS_DIRECTORY.glob("*/*.safetensors")), ids=lambda path: path.parent.name
)
def test_a_shipped_format_1_agent_loads(path, runtime):
    assert f"-{runtime.load_model(Agent, path).reward}-" in path.parent.name


@pytest.mark.slow
def test_a_shipped_agent_outscores_random_play(runtime):
    def compute_mean_score(reward):
        return np.mean([avdemo.play_game("qbert", reward, seed, runtime=runtime).score for seed in range(4)])

    assert compute_mean_score("she") > 1.2 * compute_mean_score("random")
