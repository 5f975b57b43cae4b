"""`Exploration`: the result of a training run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import torch

from avdemo.core.choices import check_seed
from avdemo.core.validation import validate_arguments
from avdemo.media import PathLike
from avdemo.progress import Progress, ignore_progress
from avdemo.results.manifest import Summary
from avdemo.results.notebook import NotebookResult, Record
from avdemo.results.writer import ResultWriter
from avdemo.tasks.curiosity.comparison import build_learning_curves, format_score
from avdemo.tasks.curiosity.episode import Episode, format_sound_count, run_episode
from avdemo.tasks.curiosity.games import format_title
from avdemo.tasks.curiosity.model import Agent
from avdemo.tasks.curiosity.saved_runs import TASK_NAME, Curve, RunSummary
from avdemo.visualization.cluster_map import get_cluster_color
from avdemo.visualization.learning_curves import Chart, Series, write_charts

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_PITCH_HZ = 60  # a sound that peaks below this is labeled as unpitched


class SoundRewardCurve(NamedTuple):
    """The intrinsic reward of a frequent sound, over the first 10 million frames of training.

    Attributes:
        pitch: The frequency of the sound's strongest band, in hertz.
        heard: The number of steps in which it occurred.
        rewards: Up to 20 points of (frame count, mean reward).
    """

    pitch: int
    heard: int
    rewards: Curve

    @property
    def name(self) -> str:
        """The sound's label in a chart."""
        return f"{self.pitch:,} Hz" if self.pitch >= MIN_PITCH_HZ else "A click or rumble"


@dataclass(frozen=True)
class Exploration(RunSummary, NotebookResult):
    """A trained agent and its learning curves, as `explore` returns them.

    Attributes:
        game: The game's ale-py ID, such as "ms_pacman".
        reward: The intrinsic reward: "she", "icm" or "random".
        seed: The run's seed.
        frames: The run's length in game frames, over all environments.
        score: The mean of the last fifth of `scores`, or None if no episode finished.
        score_curve: Up to 20 points of (frame count, mean score).
        sound_curve: About 20 points of (frame count, distinct sounds so far).
        scores: The game score of each episode, in order of completion. A very short run may have none.
        ends: The frame count at the end of each episode.
        habits: The reward curves of the three most frequent sounds. Empty for random play.
        agent: The trained networks, on the CPU.
        frame_dtype: The precision in which `play` runs the convolutions.
    """

    scores: list[float]
    ends: list[int]
    habits: list[SoundRewardCurve]
    agent: Agent = field(repr=False)
    frame_dtype: torch.dtype = field(default=torch.float32, repr=False)

    @property
    def sounds(self) -> int:
        """The number of distinct sounds that occurred in training."""
        return round(self.sound_curve[-1][1])

    def describe(self) -> str:
        """Return a one-sentence summary."""
        outcome = (
            "has finished no game" if self.score is None else f"scores {format_score(self.score)} a game"
        )
        return (
            f"After {self.frames:,} frames of {format_title(self.game)}, {self.reward.label} {outcome}, "
            f"and has discovered {format_sound_count(self.sounds)}."
        )

    @validate_arguments
    def play(self, seed: int = 0, progress: Progress = ignore_progress) -> Episode:
        """Play a new game with the trained agent.

        Args:
            seed: Seeds the emulator and the action sampling.
            progress: Called with the elapsed fraction of the five-minute limit.

        Returns:
            The episode, with the rewards of this agent's own reward model.

        Raises:
            InputError: `seed` is out of range.
        """
        check_seed(seed)
        return run_episode(self.game, self.agent, self.agent.reward_model, seed, self.frame_dtype, progress)

    def build_charts(self) -> list[Chart]:
        """Return the charts of `habits`, if there are any, and of the score and sound curves."""
        charts = build_learning_curves([self])
        series = [
            Series(
                curve.name,
                get_cluster_color(index),
                [[frame_count, reward, reward, reward] for frame_count, reward in curve.rewards],
            )
            for index, curve in enumerate(sorted(self.habits))
        ]
        if series:
            charts.insert(0, Chart("Reward for the most repeated sounds", self.frames, series))
        return charts

    def plot(self) -> "Figure":
        """Return curves.png as a Matplotlib figure."""
        return write_charts([], self.describe(), self.build_charts())

    def to_records(self) -> list[Record]:
        """Return each training episode as a dictionary with its `frames` at the end, and its `score`."""
        return [{"frames": end, "score": score} for end, score in zip(self.ends, self.scores, strict=True)]

    @validate_arguments
    def save(
        self,
        folder: PathLike,
        progress: Progress = ignore_progress,
        *,
        episode: Episode | None = None,
        overwrite: bool = False,
    ) -> list[Path]:
        """Write an episode's files, curves.png, episodes.csv, agent.safetensors and, last, result.json.

        Args:
            folder: The output directory, which is created if necessary.
            progress: Called with the completed fraction, from 0 to 1.
            episode: The episode to write. By default, a new one with seed 0.
            overwrite: Replace existing files that an earlier result did not write.

        Returns:
            The paths of the files. Random play has no agent.safetensors.

        Raises:
            InputError: `folder` cannot be written, or saving would replace an unrelated file.
        """
        writer = ResultWriter(folder, TASK_NAME, [], overwrite=overwrite)
        episode = episode or self.play()
        episode.write_files(writer, progress)
        writer.add_files(
            ["curves.png"], lambda paths: write_charts(paths, self.describe(), self.build_charts())
        )
        writer.add_csv("episodes.csv", ["frames", "score"], zip(self.ends, self.scores, strict=True))
        if self.agent.policy:
            metadata = {"game": self.game, "seed": self.seed, "frames": self.frames}
            writer.add_file(Agent.get_file_name(), lambda path: self.agent.export_weights(path, metadata))
        return writer.commit_files(self.to_summary(episode))

    def to_summary(self, episode: Episode) -> Summary:
        """Return the run's part of result.json."""
        return {
            "settings": {"game": self.game, "reward": self.reward, "seed": self.seed, "frames": self.frames},
            "score": self.score,
            "score_curve": self.score_curve,
            "sound_curve": self.sound_curve,
            "episodes": len(self.scores),
            "episode": episode.to_summary()["episode"],
        }

    def _write_previews(self, output_directory: Path) -> None:
        self.play().write_video(output_directory / "episode.mp4", ignore_progress)
