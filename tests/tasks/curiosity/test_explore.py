import csv
import json
from argparse import ArgumentTypeError
from dataclasses import replace

import numpy as np
import pytest
import torch

import avdemo
from avdemo.cli import main
from avdemo.tasks.curiosity.command import parse_frame_count
from avdemo.tasks.curiosity.environment import AtariAudioEnv
from avdemo.tasks.curiosity.episode import STEP_SECONDS
from avdemo.tasks.curiosity.evaluate import evaluate_curiosity
from avdemo.tasks.curiosity.saved_runs import read_runs
from avdemo.training.report import Metric

BRICK_ROWS = slice(114, 186)  # of Breakout's wall in the video
BRICK_COLUMNS = slice(32, 608)
BRICK_PIXEL_COUNT = 32 * 12


@pytest.fixture(scope="module")
def short_run(runtime):
    return avdemo.explore("Breakout", frames=12_000, seed=1, runtime=runtime)


@pytest.fixture(scope="module")
def random_episode(runtime):
    return avdemo.play_game("breakout", "random", seed=1, runtime=runtime)


def have_equal_policies(first_run, second_run):
    return all(map(torch.equal, first_run.agent.policy.parameters(), second_run.agent.policy.parameters()))


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"game": "brekout"}, "did you mean Breakout"),
        ({"game": "invaders"}, "did you mean Space Invaders"),
        ({"game": "zzzz"}, "--list"),
        ({"game": "joust"}, "two players"),
        ({"game": None}, "game must be a string"),
        ({"reward": "score"}, "reward must be one of she, icm, random"),
        ({"frames": 0}, "frames must be an integer from 1 .* got 0"),
        ({"frames": 2.5}, "frames must be an integer, got 2.5"),
        ({"frames": 10**12}, "400,000,000"),
        ({"seed": -1}, "seed"),
    ],
)
def test_an_invalid_argument_is_an_input_error(arguments, expected_message, runtime):
    with pytest.raises(avdemo.InputError, match=expected_message):
        avdemo.explore(**{"game": "pong"} | arguments, runtime=runtime)


@pytest.mark.parametrize(
    ("text", "expected_count"),
    [
        ("5000", 5000),
        ("200k", 200_000),
        ("1.5M", 1_500_000),
        ("1,000,000", 10**6),
        ("1e6", 10**6),
        ("20_000", 20_000),
    ],
)
def test_a_frame_count_may_have_a_suffix_or_separators(text, expected_count):
    assert parse_frame_count(text) == expected_count


def test_a_decimal_comma_in_a_frame_count_is_refused():
    with pytest.raises(ArgumentTypeError):
        parse_frame_count("1,5M")


@pytest.mark.slow
def test_a_short_run_finishes_episodes(short_run):
    assert len(short_run.scores) > 8
    assert short_run.ends == sorted(short_run.ends)
    assert short_run.ends[-1] <= 12_000
    assert 0 < np.mean(short_run.scores) < 5
    assert 3 <= short_run.sounds <= 15


@pytest.mark.slow
def test_the_reward_of_a_repeated_sound_decreases(short_run):
    rewards = [reward for _, reward in short_run.habits[0].rewards]
    assert np.mean(rewards[-5:]) < 0.75 * np.mean(rewards[2:7])


@pytest.mark.slow
def test_the_policy_depends_on_the_seed_and_not_on_the_score(runtime, monkeypatch):
    def run_training(seed):
        return avdemo.explore("breakout", frames=2000, seed=seed, runtime=runtime)

    first_run = run_training(0)
    assert not have_equal_policies(first_run, run_training(1))
    original_step = AtariAudioEnv.step

    def step_with_scaled_points(env, action):
        observation, points, *remaining_outputs = original_step(env, action)
        return observation, 100 * points + 1, *remaining_outputs

    monkeypatch.setattr(AtariAudioEnv, "step", step_with_scaled_points)
    scaled_run = run_training(0)
    assert have_equal_policies(first_run, scaled_run)
    assert scaled_run.ends == first_run.ends
    assert min(scaled_run.scores) > 100


@pytest.mark.slow
def test_a_saved_agent_plays_like_the_trained_one(short_run, tmp_path, runtime):
    expected_episode = short_run.play(3)
    short_run.save(tmp_path / "run", episode=expected_episode)
    episode = avdemo.play_game("breakout", seed=3, weights=tmp_path, runtime=runtime)
    assert episode.score == expected_episode.score
    assert np.corrcoef(episode.rewards, expected_episode.rewards)[0, 1] > 0.99
    assert read_runs(tmp_path)[tmp_path / "run"].score == short_run.score
    with pytest.raises(avdemo.InputError, match="No Future prediction agent"):
        avdemo.play_game("breakout", "icm", weights=tmp_path, runtime=runtime)


def test_a_saved_icm_agent_keeps_only_its_policy(tmp_path, runtime):
    agent = avdemo.explore("breakout", "icm", 100, runtime=runtime).agent
    agent.export_weights(tmp_path / "agent.safetensors", {})
    loaded_agent = runtime.load_model(type(agent), tmp_path)
    assert loaded_agent.reward_model is None
    torch.testing.assert_close(
        loaded_agent.policy.state_dict(), agent.policy.state_dict(), rtol=1e-3, atol=1e-6
    )


@pytest.mark.slow
def test_the_saved_files_match_the_episode(random_episode, tmp_path):
    random_episode.save(tmp_path)
    clip = avdemo.load(tmp_path / "episode.mp4")
    assert random_episode.score > 0
    assert clip.duration == pytest.approx(random_episode.duration, abs=0.05)
    step_levels = clip.sound(48_000)[: len(random_episode.points) * 3200].reshape(-1, 3200).std(1)
    assert np.corrcoef(step_levels, random_episode.audio.std(1))[0, 1] > 0.95
    wall_areas = [
        (frame.pixels[BRICK_ROWS, BRICK_COLUMNS] > 60).any(2).sum() for frame in clip.frames(1 / STEP_SECONDS)
    ]
    assert round((wall_areas[0] - wall_areas[-1]) / BRICK_PIXEL_COUNT) == np.count_nonzero(
        random_episode.points
    )
    with (tmp_path / "steps.csv").open(encoding="utf-8-sig") as file:
        assert sum(float(row["points"]) for row in csv.DictReader(file)) == random_episode.score


def test_surprises_are_the_highest_separated_peaks(random_episode):
    rewards = np.zeros(len(random_episode.points))
    rewards[[5, 60, 65]] = 2, 3, 5
    surprises = replace(random_episode, rewards=rewards).surprises
    assert [(round(surprise.time / STEP_SECONDS), surprise.reward) for surprise in surprises] == [
        (65, 5),
        (5, 2),
    ]


@pytest.mark.slow
def test_the_command_trains_resumes_and_plays_and_its_runs_are_evaluated(tmp_path, runtime):
    run_directory = tmp_path / "breakout-she-0"
    command = ["explore", "breakout", "-o", str(tmp_path)]
    assert main([*command, "--frames", "2k"], runtime=runtime) == 0
    first_episodes = (run_directory / "episodes.csv").read_text()
    assert main([*command, "--frames", "4k", "--reward", "she,random"], runtime=runtime) == 0
    assert (run_directory / "episodes.csv").read_text().startswith(first_episodes)
    summary = json.loads((run_directory / "result.json").read_text())
    assert summary["settings"] == {"game": "breakout", "reward": "she", "seed": 0, "frames": 4000}
    assert all((run_directory / name).stat().st_size for name in summary["files"])
    assert main([*command, "--play", "--weights", str(tmp_path)], runtime=runtime) == 0

    report = evaluate_curiosity(tmp_path, episode_count=2, runtime=runtime)
    for section, subset in ("training", "Breakout, 4,000 frames"), ("new_episodes", "Breakout"):
        she_result = report.get_result(section, Metric.mean_return, "See Hear Explore", subset)
        random_result = report.get_result(section, Metric.mean_return, "Random play", subset)
        assert she_result.baseline.value == random_result.value
    assert report.get_result("discriminator", Metric.accuracy, subset="Breakout").sample_size > 10


def test_the_command_suggests_a_game_for_a_misspelling(tmp_path, runtime, capsys):
    assert main(["explore", "breakout", "qbrt", "-o", str(tmp_path)], runtime=runtime) == 1
    assert "Q*bert" in capsys.readouterr().err
