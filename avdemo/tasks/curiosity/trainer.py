"""The training loop: a rollout on parallel environments, then an update of the policy and reward model."""

import math
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from torch import Tensor, nn

from avdemo.models.device import DeviceContext
from avdemo.progress import check_cancelled
from avdemo.tasks.curiosity import ppo
from avdemo.tasks.curiosity.audio_features import SILENCE_INDEX, SoundCodebook, compute_spectra
from avdemo.tasks.curiosity.environment import FRAME_SKIP, AtariAudioEnv
from avdemo.tasks.curiosity.intrinsic_rewards import Transitions
from avdemo.tasks.curiosity.model import ActionSample, Agent, Reward
from avdemo.tasks.curiosity.networks import build_random_encoder, preprocess_frames, select_frame_dtype

ROLLOUT_STEPS = 64  # in each environment
MIN_ENV_COUNT = 2
MAX_ENV_COUNT = 16
MIN_FRAMES_PER_ENV = 16_384  # a short run uses fewer environments, so that episodes still finish
REWARD_MODEL_LEARNING_RATE = 1e-3
REWARD_MODEL_BATCH_SIZE = 128
# Rewards are recorded for the first sounds only, and up to a frame count, to bound the history's size.
TRACKED_SOUND_COUNT = 64
MAX_TRACKED_FRAMES = 10**7


@dataclass
class TrainingHistory:
    frame_count: int = 0  # over all environments
    episodes: list[tuple[int, float]] = field(default_factory=list)  # (frame_count at the end, score)
    rollouts: list[tuple[int, int]] = field(default_factory=list)  # (frame_count, distinct sounds so far)
    # For each rollout, (2, TRACKED_SOUND_COUNT): the step count and the reward sum of each sound.
    sound_statistics: list[Tensor] = field(default_factory=list)


class AgentTrainer:
    """The state of one training run. `checkpoint` saves and restores the public attributes."""

    def __init__(
        self, game: str, reward: Reward, total_frames: int, seed: int, devices: DeviceContext
    ) -> None:
        self.game = game
        self.total_frames = total_frames
        self.seed = seed
        self.frame_dtype = select_frame_dtype(devices)
        self._device = devices.local_device
        env_count = int(np.clip(total_frames // MIN_FRAMES_PER_ENV, MIN_ENV_COUNT, MAX_ENV_COUNT))
        self._vector_env = SyncVectorEnv(
            [partial(AtariAudioEnv, game)] * env_count, autoreset_mode=AutoresetMode.SAME_STEP
        )
        self.envs = cast(list[AtariAudioEnv], self._vector_env.envs)
        env_seeds = np.random.SeedSequence(seed).generate_state(env_count).tolist()
        observations, _ = self._vector_env.reset(seed=env_seeds)
        self.frame_stacks = observations["frames"]
        self.episode_scores = np.zeros(env_count)  # of the episodes in progress
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            self.agent = Agent.create_untrained(reward, self.envs[0].action_count).to(self._device)
            self._encoder = build_random_encoder().to(self._device)
        self.reward_normalizer = ppo.RewardNormalizer().to(self._device)
        self.policy_optimizer = _build_optimizer(self.agent.policy, ppo.LEARNING_RATE)
        self.reward_optimizer = _build_optimizer(self.agent.reward_model, REWARD_MODEL_LEARNING_RATE)
        self.history = TrainingHistory()
        self.codebook = SoundCodebook()

    @property
    def is_finished(self) -> bool:
        return self.history.frame_count >= self.total_frames

    def run_iteration(self) -> None:
        """Collect one rollout and train on it."""
        rng = np.random.default_rng([self.seed, self.history.frame_count])
        remaining_frames = self.total_frames - self.history.frame_count
        step_count = min(ROLLOUT_STEPS, math.ceil(remaining_frames / (FRAME_SKIP * len(self.envs))))
        images = [self._preprocess_observations()]
        samples = []
        audio = []
        for _ in range(step_count):
            check_cancelled()
            samples.append(self.agent.sample_actions(images[-1], rng))
            audio.append(self._step_environments(samples[-1].actions))
            images.append(self._preprocess_observations())
        spectra = compute_spectra(np.concatenate(audio))
        rewards = self._update_agent(images, samples, spectra, rng)
        self._record_sounds(spectra, rewards)

    def _preprocess_observations(self) -> Tensor:
        return preprocess_frames(torch.from_numpy(self.frame_stacks).to(self._device), self.frame_dtype)

    def _step_environments(self, actions: np.ndarray) -> np.ndarray:
        """Return the step's audio."""
        observations, points, is_terminated, is_truncated, _ = self._vector_env.step(actions)
        history = self.history
        history.frame_count += FRAME_SKIP * len(self.envs)
        self.frame_stacks = observations["frames"]
        self.episode_scores += points
        is_done = is_terminated | is_truncated
        history.episodes += [(history.frame_count, score) for score in self.episode_scores[is_done].tolist()]
        self.episode_scores[is_done] = 0
        return observations["audio"]

    def _update_agent(
        self,
        step_images: list[Tensor],
        samples: list[ActionSample],
        spectra: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the intrinsic rewards, which are computed before the update."""
        policy = self.agent.policy
        reward_model = self.agent.reward_model
        if not (policy and reward_model and self.policy_optimizer and self.reward_optimizer):
            return np.zeros(len(spectra))
        actions, log_probabilities, values = (
            torch.from_numpy(np.array(arrays)).to(self._device) for arrays in zip(*samples, strict=True)
        )
        images = torch.cat(step_images)
        with torch.no_grad():
            features = torch.cat([self._encoder(batch) for batch in images.split(ppo.BATCH_SIZE)])
            transitions = Transitions.from_rollout(features, actions, self.agent.config.action_count, spectra)
            reward_model.update_statistics(transitions)
            rewards = reward_model.compute_rewards(transitions)
            _, bootstrap_values = policy(step_images[-1])
        rollout = ppo.PolicyRollout(
            images, actions, log_probabilities, torch.cat([values, bootstrap_values[None]])
        )
        normalized_rewards = self.reward_normalizer(rewards.view(-1, len(self.envs)))
        ppo.update_policy(policy, self.policy_optimizer, rollout, normalized_rewards, rng)
        for indices in ppo.iter_minibatches(len(spectra), REWARD_MODEL_BATCH_SIZE, rng, self._device):
            self.reward_optimizer.zero_grad()
            reward_model.compute_loss(transitions.select_rows(indices)).backward()
            self.reward_optimizer.step()
        return rewards.cpu().numpy()

    def _record_sounds(self, spectra: np.ndarray, rewards: np.ndarray) -> None:
        history = self.history
        sound_indices = self.codebook.assign_spectra(spectra)
        history.rollouts.append((history.frame_count, len(self.codebook)))
        if history.frame_count <= MAX_TRACKED_FRAMES:
            is_tracked = (sound_indices != SILENCE_INDEX) & (sound_indices < TRACKED_SOUND_COUNT)
            counts = np.bincount(sound_indices[is_tracked], minlength=TRACKED_SOUND_COUNT)
            reward_sums = np.bincount(sound_indices[is_tracked], rewards[is_tracked], TRACKED_SOUND_COUNT)
            history.sound_statistics.append(
                torch.tensor(np.array([counts, reward_sums]), dtype=torch.float32)
            )


def _build_optimizer(module: nn.Module | None, learning_rate: float) -> torch.optim.Optimizer | None:
    return torch.optim.Adam(module.parameters(), learning_rate, eps=1e-5, fused=True) if module else None
