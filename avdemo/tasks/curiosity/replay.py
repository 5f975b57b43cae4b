"""Renders an episode's video by replaying its actions, so that playing stores no frames."""

from collections.abc import Iterator
from fractions import Fraction
from itertools import batched
from pathlib import Path

import cv2
import numpy as np
import scipy

from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.media.writers import write_frames
from avdemo.progress import Progress
from avdemo.tasks.curiosity.environment import FRAME_RATE, FRAME_SKIP, SAMPLE_RATE, AtariAudioEnv

SCALE_FACTORS = (4, 2)  # horizontal and vertical; an Atari pixel is twice as wide as it is high


def write_replay(
    path: Path, game: str, seed: int, actions: np.ndarray, audio: np.ndarray, progress: Progress
) -> None:
    """Write the video of (steps,) `actions`, with the emulator's (steps, samples) uint8 `audio`."""
    # The emulator's samples never go below their idle level, so a high-pass filter removes the DC offset.
    waveform = scipy.signal.lfilter(
        [1, -1], [1, -0.995], (audio.ravel().astype(np.float32) - audio[0, 0]) / 256
    )
    waveform = scipy.signal.resample_poly(waveform.astype(np.float32), OUTPUT_SAMPLE_RATE, SAMPLE_RATE)
    frames = _iter_frames(game, seed, actions)
    write_frames(path, frames, len(actions) * FRAME_SKIP // 2, Fraction(FRAME_RATE, 2), waveform, progress)


def _iter_frames(game: str, seed: int, actions: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the blend of each pair of emulator frames, which hides sprite flicker."""
    screens: list[np.ndarray] = []
    env = AtariAudioEnv(game, on_frame=lambda emulator: screens.append(emulator.getScreenRGB()))
    env.reset(seed=seed)
    for action in actions:
        env.step(action)
        for first_screen, second_screen in batched(screens, 2):
            frame = second_screen
            if first_screen.any():  # some games start with a blank frame
                frame = cv2.addWeighted(first_screen, 0.5, second_screen, 0.5, 0)
            yield cv2.resize(frame, None, None, *SCALE_FACTORS, cv2.INTER_NEAREST)
        screens.clear()
