"""`avdemo.explore`, which trains an agent, and `avdemo.play_game`, which plays a trained one."""

import math
import time
from collections.abc import Callable
from pathlib import Path

from avdemo.core.choices import check_seed
from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.media import PathLike
from avdemo.progress import Progress, ignore_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.curiosity.checkpoint import restore_checkpoint, save_checkpoint
from avdemo.tasks.curiosity.environment import AtariAudioEnv
from avdemo.tasks.curiosity.episode import Episode, run_episode
from avdemo.tasks.curiosity.games import format_title, resolve_game
from avdemo.tasks.curiosity.model import Agent, Reward
from avdemo.tasks.curiosity.networks import select_frame_dtype
from avdemo.tasks.curiosity.result import Exploration
from avdemo.tasks.curiosity.saved_runs import find_agent_files
from avdemo.tasks.curiosity.spec import DEFAULT_FRAMES, MAX_FRAMES
from avdemo.tasks.curiosity.summary import summarize_training
from avdemo.tasks.curiosity.trainer import AgentTrainer

CHECKPOINT_INTERVAL_SECONDS = 15


@validate_arguments
def explore(
    game: str,
    reward: str = Reward.she,
    frames: int = DEFAULT_FRAMES,
    seed: int = 0,
    *,
    checkpoint: PathLike | None = None,
    progress: Progress = ignore_progress,
    on_update: Callable[[Exploration], object] | None = None,
    runtime: Runtime | None = None,
) -> Exploration:
    """Train an agent on an Atari game with an intrinsic reward. The game's score is not a training signal.

    Args:
        game: A name such as "Q*bert", "ms_pacman" or "ALE/MsPacman-v5".
        reward: "she" (See, Hear, Explore), "icm" (future prediction) or "random" (no training).
        frames: The game frames to train on, at 60 a second, from 1 to 400 million.
        seed: A seed gives the same run on the same machine.
        checkpoint: A file that is written every 15 s. If it exists, the same or a longer run resumes from it.
        progress: Called with the completed fraction, from 0 to 1.
        on_update: Called with the result so far, after each rollout.
        runtime: Selects the device and precision. By default, the shared runtime.

    Returns:
        The agent and its learning curves.

    Raises:
        InputError: An argument is invalid, or `checkpoint` is damaged or belongs to another run.
    """
    check_seed(seed)
    if not 1 <= frames <= MAX_FRAMES:
        raise InputError(f"frames must be an integer from 1 to {MAX_FRAMES:,}, got {frames}.")
    devices = resolve_runtime(runtime).devices
    trainer = AgentTrainer(resolve_game(game), Reward(reward.lower()), frames, seed, devices)
    checkpoint_path = Path(checkpoint).expanduser() if checkpoint else None
    if checkpoint_path and checkpoint_path.exists():
        restore_checkpoint(trainer, checkpoint_path)
    next_checkpoint_time = -math.inf
    while not trainer.is_finished:
        trainer.run_iteration()
        if checkpoint_path and (trainer.is_finished or time.monotonic() > next_checkpoint_time):
            save_checkpoint(trainer, checkpoint_path)
            next_checkpoint_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS
        if on_update:
            on_update(summarize_training(trainer))
        progress(min(1, trainer.history.frame_count / frames))
    return summarize_training(trainer)


@validate_arguments
def play_game(
    game: str,
    reward: str = Reward.she,
    seed: int = 0,
    *,
    weights: PathLike | None = None,
    progress: Progress = ignore_progress,
    runtime: Runtime | None = None,
) -> Episode:
    """Play one game with a trained agent, or at random.

    Args:
        game: A name such as "Q*bert". Agents are shipped for Q*bert, Space Invaders and Breakout.
        reward: The agent's training reward: "she", "icm", or "random", which needs no agent.
        seed: Seeds the emulator and the action sampling.
        weights: A directory of saved runs, in place of the shipped agents. The longest run is used.
        progress: Called with the elapsed fraction of the five-minute limit.
        runtime: Selects the precision. By default, the shared runtime.

    Returns:
        The episode. Its rewards are See Hear Explore's whichever agent plays, so that they are comparable,
        or zeros if the game has no such agent.

    Raises:
        InputError: An argument is invalid, or there is no agent for `game` and `reward`.
    """
    check_seed(seed)
    runtime = resolve_runtime(runtime)
    game = resolve_game(game)
    reward = Reward(reward.lower())
    agent_paths = find_agent_files(game, weights)
    if reward is Reward.random:
        agent = Agent.create_untrained(reward, AtariAudioEnv(game).action_count)
    elif reward in agent_paths:
        agent = runtime.load_model(Agent, agent_paths[reward])
    else:
        raise InputError(
            f"No {reward.label} agent is trained for {format_title(game)} here; `avdemo explore` trains one."
        )
    reward_model = None
    if Reward.she in agent_paths:
        reward_model = runtime.load_model(Agent, agent_paths[Reward.she]).reward_model
    return run_episode(game, agent, reward_model, seed, select_frame_dtype(runtime.devices), progress)
