import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from avdemo.models.uboco import (
    MIN_EVENT_SECONDS,
    EventEncoder,
    EventEncoderConfig,
    parse_boundaries,
    prune_boundaries,
)


@given(st.lists(st.integers(2, 9), min_size=1, max_size=12), st.integers(0, 99))
def test_parsing_recovers_exactly_the_synthetic_blocks(block_lengths, seed):
    rng = np.random.default_rng(seed)
    keyframe_count = sum(block_lengths)
    features = np.repeat(np.eye(64)[: len(block_lengths)], block_lengths, 0)
    features += rng.normal(0, 0.02, features.shape)
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    edges = np.r_[0, rng.uniform(1.5, 3, keyframe_count).cumsum()]
    assert list(parse_boundaries(features, edges, 0.7)) == np.cumsum(block_lengths)[:-1].tolist()


@given(st.integers(1, 40), st.integers(0, 99))
def test_no_event_is_shorter_than_the_minimum(keyframe_count, seed):
    edges = np.r_[0, np.random.default_rng(seed).uniform(0.3, 3, keyframe_count).cumsum()]
    boundaries = list(parse_boundaries(np.eye(keyframe_count), edges, 0.5))
    assert np.diff(edges[[0, *boundaries, -1]]).min() >= min(MIN_EVENT_SECONDS, edges[-1])


@pytest.mark.parametrize(("keyframe_count", "expected"), [(1, []), (4, [5, 9])])
def test_short_event_needs_a_higher_score_than_a_long_one(keyframe_count, expected):
    features = np.repeat([[1, 0], [0.17, 0.985], [1, 0]], [5, keyframe_count, 5], 0)
    edges = np.arange(11 + keyframe_count) * 2.5
    assert prune_boundaries(features, edges, [5, 5 + keyframe_count], 0.72) == expected


def test_untrained_encoder_is_nearly_the_identity():
    config = EventEncoderConfig()
    embeddings = torch.nn.functional.normalize(torch.randn(9, config.image_dim), dim=1)
    assert (EventEncoder(config)(embeddings) * embeddings).sum(1).min() > 0.999
