from itertools import pairwise

import numpy as np
import pytest

from avdemo.features.events import segment_events
from avdemo.features.keyframes import KeyframeSequence
from avdemo.features.shot_detection import Shot, Transition
from avdemo.models.uboco import MIN_EVENT_SECONDS, EventEncoder, EventEncoderConfig

DIM = 64
SHOT_SECONDS = 3.0


@pytest.fixture(scope="module")
def encoder():
    model = EventEncoder(EventEncoderConfig(image_dim=DIM, component_count=1)).requires_grad_(False)
    model.threshold.fill_(0.72)
    return model


def build_keyframes(embeddings, edges):
    embeddings = (embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True)).astype(np.float32)
    return KeyframeSequence(np.array(edges, float), embeddings, *[np.empty(0)] * 5)


def build_cuts(edges):
    return [
        Shot(start, end, Transition.cut if index else None, (start, start))
        for index, (start, end) in enumerate(pairwise(edges))
    ]


def build_sequence(settings, shared_weight=1.0):
    """Return the keyframes and shots of a film with one shot for each letter, which names its setting."""
    axes = np.eye(DIM)
    embeddings = [
        shared_weight * axes[0] + axes[1 + ord(letter) - ord("a")] + 0.4 * axes[10 + index]
        for index, letter in enumerate(settings)
    ]
    edges = (SHOT_SECONDS * np.arange(len(settings) + 1)).tolist()
    return build_keyframes(np.array(embeddings), edges), build_cuts(edges)


@pytest.mark.parametrize("shared_weight", [0, 1, 1.3])
def test_scenes_are_found_however_much_they_have_in_common(encoder, shared_weight):
    keyframes, shots = build_sequence("aaaaabbbbbbccccc", shared_weight)
    assert segment_events(keyframes, encoder, shots=shots).edges == [0, 15, 33, 48]


def test_uboco_alone_misses_the_scenes_of_one_production(encoder):
    keyframes, _ = build_sequence("aaaaabbbbbbccccc")
    assert segment_events(keyframes, encoder).edges == [0, 48]


def test_alternating_shots_are_one_scene(encoder):
    keyframes, shots = build_sequence("ababababcdcdcdcd")
    assert segment_events(keyframes, encoder, shots=shots).edges == [0, 24, 48]


def test_shots_of_one_setting_are_one_scene(encoder):
    keyframes, shots = build_sequence("a" * 16)
    assert segment_events(keyframes, encoder, shots=shots).edges == [0, 48]


def test_fade_is_one_boundary_although_it_has_a_keyframe(encoder):
    keyframes, _ = build_sequence("aaaabcccc", shared_weight=0)
    shots = [Shot(0, 13.4, None, (0, 0)), Shot(13.4, 27, Transition.fade, (11.5, 15.5))]
    assert segment_events(keyframes, encoder, shots=shots).edges == [0, 13.4, 27]


@pytest.mark.parametrize(("sensitivity", "expected"), [(0.5, [0, 12, 24]), (0, [0, 24])])
def test_fade_within_a_setting_is_a_boundary_except_at_low_sensitivity(encoder, sensitivity, expected):
    keyframes, _ = build_sequence("a" * 8)
    shots = [Shot(0, 12, None, (0, 0)), Shot(12, 24, Transition.fade, (11.5, 12.5))]
    assert segment_events(keyframes, encoder, sensitivity, shots).edges == expected


@pytest.mark.parametrize("seed", range(30))
def test_events_tile_the_clip_and_are_not_too_short(encoder, seed):
    rng = np.random.default_rng(seed)
    edges = rng.uniform(0, 100) + np.cumsum(rng.uniform(0.1, 4, rng.integers(2, 30)))
    settings = rng.normal(size=(len(edges), DIM))[np.cumsum(rng.random(len(edges) - 1) < 0.3)]
    keyframes = build_keyframes(settings + rng.normal(size=DIM), edges)
    shot_edges = [edges[0], *np.sort(rng.uniform(edges[0], edges[-1], rng.integers(20))), edges[-1]]
    shots = build_cuts(shot_edges)
    for index in np.flatnonzero(rng.random(len(shots) - 1) < 0.3) + 1:
        start, end = shot_edges[index : index + 2]
        shots[index] = Shot(start, end, Transition.fade, (start - 1, start + 1))
    event_edges = segment_events(keyframes, encoder, rng.random(), shots).edges
    assert (event_edges[0], event_edges[-1]) == (edges[0], edges[-1])
    assert np.diff(event_edges).min() >= min(MIN_EVENT_SECONDS, keyframes.duration)
