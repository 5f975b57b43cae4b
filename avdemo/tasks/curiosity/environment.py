"""An Atari environment whose observations are four stacked grayscale frames and the last step's audio."""

from collections.abc import Callable
from typing import Any

import cv2
import gymnasium
import numpy as np
from gymnasium import spaces

from avdemo.tasks.curiosity.emulator import import_emulator

FRAME_RATE = 60
FRAME_SKIP = 4  # emulator frames in one step
FRAME_SIDE = 84  # pixels
FRAME_STACK_SIZE = 4
SAMPLES_PER_FRAME = 512
SAMPLES_PER_STEP = FRAME_SKIP * SAMPLES_PER_FRAME
SAMPLE_RATE = SAMPLES_PER_FRAME * FRAME_RATE
MAX_EPISODE_FRAMES = 5 * 60 * FRAME_RATE  # ends the episode of an agent that never serves the ball
STICKY_ACTION_PROBABILITY = 0.25  # as in every ALE/*-v5 environment

type Observation = dict[str, np.ndarray]


class AtariAudioEnv(gymnasium.Env[Observation, np.integer]):
    """The reward is the game's points, which no agent trains on. `on_frame` is called after every frame."""

    def __init__(self, game: str, on_frame: Callable[[Any], object] | None = None) -> None:
        self._atari_env = import_emulator().AtariEnv(
            game,
            repeat_action_probability=STICKY_ACTION_PROBABILITY,
            max_num_frames_per_episode=MAX_EPISODE_FRAMES,
            sound_obs=True,
        )
        self._ale = self._atari_env.ale
        self._on_frame = on_frame
        self._action_set = self._ale.getMinimalActionSet()
        self._last_screens = np.zeros((2, *self._ale.getScreenDims()), np.uint8)
        self._frames = np.zeros((FRAME_STACK_SIZE, FRAME_SIDE, FRAME_SIDE), np.uint8)
        self.action_count = len(self._action_set)
        self.action_space = spaces.Discrete(self.action_count)
        self.observation_space = spaces.Dict(
            frames=spaces.Box(0, 255, self._frames.shape, np.uint8),
            audio=spaces.Box(0, 255, (SAMPLES_PER_STEP,), np.uint8),
        )

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Observation, dict]:
        self._atari_env.reset(seed=seed)
        self._frames[:] = _downscale_screen(self._ale.getScreenGrayscale())
        return {"frames": self._frames.copy(), "audio": np.zeros(SAMPLES_PER_STEP, np.uint8)}, {}

    def step(self, action: np.integer) -> tuple[Observation, float, bool, bool, dict]:
        points = 0.0
        audio_chunks = []
        for frame_index in range(FRAME_SKIP):
            points += self._ale.act(self._action_set[action])
            audio_chunks.append(self._ale.getAudio())
            if frame_index >= FRAME_SKIP - 2:  # many games draw each sprite in alternate frames
                self._ale.getScreenGrayscale(self._last_screens[frame_index % 2])
            if self._on_frame:
                self._on_frame(self._ale)
        frame = _downscale_screen(np.maximum(*self._last_screens))
        self._frames = np.concatenate([self._frames[1:], frame[None]])
        observation = {"frames": self._frames.copy(), "audio": np.concatenate(audio_chunks)}
        return observation, points, self._ale.game_over(with_truncation=False), self._ale.game_truncated(), {}

    def serialize_state(self) -> tuple[bytes, bytes]:
        """Return the emulator's state, which omits the sound chip's, and the frame stack."""
        return self._ale.cloneState(include_rng=True).serialize(), self._frames.tobytes()

    def restore_state(self, emulator_state: bytes, frames: bytes) -> np.ndarray:
        """Load the output of `serialize_state`, and return the frame stack."""
        self._ale.restoreState(import_emulator().ALEState(emulator_state))
        self._frames = np.frombuffer(frames, np.uint8).reshape(self._frames.shape).copy()
        return self._frames


def _downscale_screen(screen: np.ndarray) -> np.ndarray:
    return cv2.resize(screen, (FRAME_SIDE, FRAME_SIDE), interpolation=cv2.INTER_AREA)
