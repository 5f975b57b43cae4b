from dataclasses import fields
from itertools import pairwise

import cv2
import numpy as np
import pytest

from avdemo.features.shot_detection import Shot, detect_shots
from avdemo.features.sparse_video import FrameSignals, compute_frame_signals
from avdemo.runtime import Runtime
from avdemo.settings import Settings

RATE = 25


@pytest.fixture(scope="module")
def detector():
    return Runtime(Settings()).load_shot_detector()


def draw_shot(seed, seconds, pixels_per_frame=0.1):
    """Return the float frames of a pan across a random landscape."""
    rng = np.random.default_rng(seed)
    layers = [cv2.resize(rng.normal(size=(rows, 12 * rows, 1)), (768, 64)) for rows in (2, 4, 8, 16)]
    landscape = (30 * sum(layers)[..., None] + rng.uniform(80, 160, 3)).clip(0, 255).astype(np.float32)
    centers = 48 + pixels_per_frame * np.arange(round(seconds * RATE))
    return np.stack([cv2.getRectSubPix(landscape, (96, 64), (float(center), 31.5)) for center in centers])


def join_with_dissolve(first, second, seconds):
    count = round(seconds * RATE)
    opacities = np.linspace(0, 1, count)[:, None, None, None]
    blended = first[-count:] * (1 - opacities) + second[:count] * opacities
    return np.concatenate([first[:-count], blended, second[count:]])


def fade_in(frames):
    return frames * (np.arange(len(frames)) / (0.6 * RATE)).clip(max=1)[:, None, None, None]


def fade_out(frames):
    return fade_in(frames[::-1])[::-1]


def draw_black(seconds):
    return np.zeros((round(seconds * RATE), 64, 96, 3))


def find_transitions(detector, *parts):
    frames = np.concatenate(parts).clip(0, 255).round().astype(np.uint8)
    shots = detect_shots(compute_frame_signals(frames, RATE), detector, 0, len(frames) / RATE)
    return [(shot.start, shot.transition) for shot in shots[1:]]


@pytest.mark.parametrize("gain", [1, 0.2])
@pytest.mark.parametrize("is_greyscale", [False, True])
def test_cuts_are_at_their_first_frames(detector, gain, is_greyscale):
    frames = gain * np.concatenate([draw_shot(0, 2), draw_shot(1, 0.6), draw_shot(2, 2)])
    if is_greyscale:
        frames[:] = frames.mean(3, keepdims=True)
    assert find_transitions(detector, frames) == [(2, "cut"), (2.6, "cut")]


def test_dissolve_is_one_transition_at_its_middle(detector):
    frames = join_with_dissolve(draw_shot(0, 3), draw_shot(1, 3), 1)
    assert find_transitions(detector, frames) == [(pytest.approx(2.5, abs=0.15), "dissolve")]


@pytest.mark.parametrize("black_seconds", [0, 0.4, 6])
def test_fade_through_black_is_one_transition(detector, black_seconds):
    parts = fade_out(draw_shot(0, 3)), draw_black(black_seconds), fade_in(draw_shot(1, 3))
    assert find_transitions(detector, *parts) == [(pytest.approx(3 + black_seconds / 2, abs=0.1), "fade")]


def test_long_black_span_is_a_shot(detector):
    parts = fade_out(draw_shot(0, 3)), draw_black(15), fade_in(draw_shot(1, 3))
    assert [time for time, _ in find_transitions(detector, *parts)] == pytest.approx([3, 18], abs=0.6)


def test_fades_at_the_ends_of_the_clip_separate_no_shots(detector):
    assert find_transitions(detector, draw_black(1), fade_out(fade_in(draw_shot(0, 4))), draw_black(1)) == []


def test_flash_is_no_transition(detector):
    frames = draw_shot(0, 4)
    frames[50:52] = 2 * frames[50:52] + 60
    assert find_transitions(detector, frames) == []


def test_fast_pan_is_no_transition(detector):
    assert find_transitions(detector, draw_shot(0, 4, pixels_per_frame=6)) == []


def test_repeated_frames_are_no_transitions(detector):
    frames = np.concatenate([draw_shot(0, 3, 1), draw_shot(1, 3, 1)])[::3].repeat(3, 0)
    assert find_transitions(detector, frames) == [(3, "cut")]


def test_single_frame_is_one_shot(detector):
    signals = compute_frame_signals(draw_shot(0, 1 / RATE).astype(np.uint8), RATE)
    assert detect_shots(signals, detector, 0, 0.04) == [Shot(0, 0.04, None, (0, 0))]


def test_result_does_not_depend_on_the_block_size(detector, monkeypatch):
    frames = join_with_dissolve(np.concatenate([draw_shot(0, 4), draw_shot(1, 4)]), draw_shot(2, 4), 1)
    expected = find_transitions(detector, frames)
    monkeypatch.setattr("avdemo.features.shot_detection.BLOCK_FRAMES", 20)
    assert find_transitions(detector, frames) == expected


@pytest.mark.parametrize("seed", range(5))
def test_shots_tile_any_span(detector, seed):
    rng = np.random.default_rng(seed)
    effects = [fade_in, fade_out, np.zeros_like, np.copy]
    parts = [rng.choice(effects)(draw_shot(index, rng.uniform(0.05, 1.5))) for index in range(10)]
    signals = compute_frame_signals(np.concatenate(parts).astype(np.uint8), RATE)
    for frame_count in 1, 2, 3, *rng.integers(4, len(signals.times), 8):
        first = rng.integers(len(signals.times) - frame_count + 1)
        span = FrameSignals(*(getattr(signals, item.name)[first:][:frame_count] for item in fields(signals)))
        start = span.times[0] - rng.uniform(0, 1 / RATE)
        end = span.times[-1] + rng.uniform(0.001, 1 / RATE)
        shots = detect_shots(span, detector, start, end)
        assert (shots[0].start, shots[0].transition, shots[-1].end) == (start, None, end)
        assert all(shot.end == following.start for shot, following in pairwise(shots))
        assert all(shot.start < shot.end for shot in shots)
        assert all(shot.transition_span[0] <= shot.start <= shot.transition_span[1] for shot in shots)
