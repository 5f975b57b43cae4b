"""`Episode`: one game that an agent played, with the intrinsic reward of each step."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import scipy
import torch

from avdemo.core.timecode import format_time
from avdemo.core.validation import validate_arguments
from avdemo.media import PathLike
from avdemo.progress import Progress, check_cancelled, ignore_progress
from avdemo.results.manifest import Summary
from avdemo.results.notebook import NotebookResult, Record
from avdemo.results.writer import ResultWriter
from avdemo.tasks.curiosity.audio_features import SoundCodebook, compute_spectra
from avdemo.tasks.curiosity.environment import FRAME_RATE, FRAME_SKIP, MAX_EPISODE_FRAMES, AtariAudioEnv
from avdemo.tasks.curiosity.games import format_title
from avdemo.tasks.curiosity.intrinsic_rewards import RewardModel, Transitions
from avdemo.tasks.curiosity.model import Agent, Reward
from avdemo.tasks.curiosity.networks import build_random_encoder, preprocess_frames
from avdemo.tasks.curiosity.replay import write_replay
from avdemo.visualization.timeline import Lane, plot_timeline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

STEP_SECONDS = FRAME_SKIP / FRAME_RATE
MAX_SURPRISES = 5
MIN_SURPRISE_GAP_SECONDS = 2.0
SURPRISE_RADIUS_SECONDS = 0.75
ENCODER_BATCH_SIZE = 128
CSV_COLUMNS = ("time", "points", "curiosity")


class Surprise(NamedTuple):
    """A peak of the intrinsic reward.

    Attributes:
        time: The time of the peak, in seconds.
        start: The start of a window of about 1.5 s around the peak, in seconds.
        end: The end of that window.
        reward: The intrinsic reward at the peak.
        points: The game points that were scored from `start` to `end`.
    """

    time: float
    start: float
    end: float
    reward: float
    points: float


@dataclass(frozen=True)
class Episode(NotebookResult):
    """One game, as `play_game` and `Exploration.play` return it. It has 15 steps a second.

    Attributes:
        game: The game's ale-py ID, such as "ms_pacman".
        reward: The reward that the agent was trained on: "she", "icm" or "random".
        seed: The seed of the emulator and of the action sampling.
        transitions: The reward model's inputs for each step.
        points: (steps,) the game points of each step.
        rewards: (steps,) the non-negative intrinsic reward of each step, or zeros without a reward model.
        audio: (steps, 2048) the emulator's uint8 samples, at 30,720 Hz.
    """

    game: str
    reward: Reward
    seed: int
    transitions: Transitions = field(repr=False)
    points: np.ndarray = field(repr=False)
    rewards: np.ndarray = field(repr=False)
    audio: np.ndarray = field(repr=False)

    @property
    def times(self) -> np.ndarray:
        """(steps,) the start of each step, in seconds."""
        return STEP_SECONDS * np.arange(len(self.points))

    @property
    def actions(self) -> np.ndarray:
        """(steps,) indices into the game's minimal action set."""
        return self.transitions.actions.argmax(1).numpy()

    @property
    def duration(self) -> float:
        """The length of the game, in seconds."""
        return STEP_SECONDS * len(self.points)

    @property
    def score(self) -> float:
        """The sum of `points`."""
        return float(self.points.sum())

    @cached_property
    def sounds(self) -> int:
        """The number of distinct sounds."""
        codebook = SoundCodebook()
        codebook.assign_spectra(self.transitions.spectra.numpy())
        return len(codebook)

    @cached_property
    def surprises(self) -> list[Surprise]:
        """Up to five peaks of `rewards`, at least 2 s apart, highest first."""
        peak_steps, _ = scipy.signal.find_peaks(
            self.rewards, distance=MIN_SURPRISE_GAP_SECONDS / STEP_SECONDS
        )
        radius_steps = round(SURPRISE_RADIUS_SECONDS / STEP_SECONDS)
        surprises = []
        for step in sorted(peak_steps.tolist(), key=lambda step: -self.rewards[step])[:MAX_SURPRISES]:
            start_step = max(0, step - radius_steps)
            stop_step = min(len(self.points), step + radius_steps + 1)
            surprise = Surprise(
                time=STEP_SECONDS * step,
                start=STEP_SECONDS * start_step,
                end=STEP_SECONDS * stop_step,
                reward=float(self.rewards[step]),
                points=float(self.points[start_step:stop_step].sum()),
            )
            surprises.append(surprise)
        return surprises

    def describe(self) -> str:
        """Return a one-sentence summary."""
        return (
            f"{self.reward.label} scores {self.score:,.0f} in {format_time(self.duration)} of "
            f"{format_title(self.game)}, and discovers {format_sound_count(self.sounds)}."
        )

    def plot(self) -> "Figure":
        """Return a Matplotlib figure of the reward, relative to its maximum, with `surprises` and points."""
        rewards = self.rewards / (self.rewards.max() or 1)
        lanes = [
            Lane(
                "Curiosity",
                [(surprise.start, surprise.end) for surprise in self.surprises],
                (self.times, rewards),
            ),
            Lane("Points", curve=(self.times, self.points != 0)),
        ]
        return plot_timeline(self.describe(), 0, self.duration, lanes)

    def to_records(self) -> list[Record]:
        """Return each step as a dictionary with its `time`, `points` and reward, as `curiosity`."""
        rows = np.column_stack([self.times.round(3), self.points, self.rewards.astype(float).round(4)])
        return [dict(zip(CSV_COLUMNS, row, strict=True)) for row in rows.tolist()]

    @validate_arguments
    def save(
        self, folder: PathLike, progress: Progress = ignore_progress, *, overwrite: bool = False
    ) -> list[Path]:
        """Write episode.mp4, steps.csv and, last, result.json.

        Args:
            folder: The output directory, which is created if necessary.
            progress: Called with the completed fraction, from 0 to 1.
            overwrite: Replace existing files that an earlier result did not write.

        Returns:
            The paths of the files.

        Raises:
            InputError: `folder` cannot be written, or saving would replace an unrelated file.
        """
        writer = ResultWriter(folder, "episode", [], overwrite=overwrite)
        self.write_files(writer, progress)
        return writer.commit_files(self.to_summary())

    def write_files(self, writer: ResultWriter, progress: Progress) -> None:
        """Add the video and the table of steps to `writer`."""
        writer.add_file("episode.mp4", lambda path: self.write_video(path, progress))
        writer.add_csv("steps.csv", CSV_COLUMNS, ([*record.values()] for record in self.to_records()))

    def write_video(self, path: Path, progress: Progress) -> None:
        """Write the game as an MP4 file with audio."""
        write_replay(path, self.game, self.seed, self.actions, self.audio, progress)

    def to_summary(self) -> Summary:
        """Return the episode's part of result.json."""
        surprises = [
            {
                "time": surprise.time,
                "start": surprise.start,
                "end": surprise.end,
                "reward": surprise.reward,
                "points": surprise.points,
            }
            for surprise in self.surprises
        ]
        return {
            "settings": {"game": self.game, "reward": self.reward},
            "episode": {"seed": self.seed, "score": self.score, "surprises": surprises},
        }

    def _write_previews(self, output_directory: Path) -> None:
        self.write_video(output_directory / "episode.mp4", ignore_progress)


def format_sound_count(count: int) -> str:
    return "1 distinct sound" if count == 1 else f"{count} distinct sounds"


@torch.no_grad()
def run_episode(
    game: str,
    agent: Agent,
    reward_model: RewardModel | None,
    seed: int,
    frame_dtype: torch.dtype,
    progress: Progress = ignore_progress,
) -> Episode:
    """Play one game on the CPU. For a given `seed`, every agent has the same initial state."""
    env = AtariAudioEnv(game)
    encoder = build_random_encoder()
    rng = np.random.default_rng(seed)
    observation, _ = env.reset(seed=seed)
    image = preprocess_frames(torch.from_numpy(observation["frames"][None]), frame_dtype)
    pending_images = [image]
    feature_batches = []
    steps = []
    is_done = False
    while not is_done:
        check_cancelled()
        (action,) = agent.sample_actions(image, rng).actions
        observation, step_points, is_terminated, is_truncated, _ = env.step(action)
        is_done = is_terminated or is_truncated
        steps.append((action, step_points, observation["audio"]))
        image = preprocess_frames(torch.from_numpy(observation["frames"][None]), frame_dtype)
        pending_images.append(image)
        if is_done or len(pending_images) == ENCODER_BATCH_SIZE:
            feature_batches.append(encoder(torch.cat(pending_images)))
            pending_images.clear()
            progress(len(steps) * FRAME_SKIP / MAX_EPISODE_FRAMES)
    actions, points, audio = map(np.array, zip(*steps, strict=True))
    transitions = Transitions.from_rollout(
        torch.cat(feature_batches),
        torch.from_numpy(actions)[:, None],
        env.action_count,
        compute_spectra(audio),
    )
    rewards = reward_model.compute_rewards(transitions).numpy() if reward_model else np.zeros(len(points))
    return Episode(game, agent.reward, seed, transitions, points, rewards, audio)
