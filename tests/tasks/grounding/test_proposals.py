from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.core.signal import decode_binary_path
from avdemo.models.uboco import EventEncoderConfig
from avdemo.tasks.grounding.moment import MIN_MOMENT_SCORE
from avdemo.tasks.grounding.proposals import QuerySimilarity, select_threshold
from avdemo.tasks.grounding.refinement import (
    MAX_REFINED_SECONDS,
    select_borderline_keyframes,
    select_excerpts,
)
from avdemo.tasks.grounding.window_features import compute_window_features, select_window

CONFIG = EventEncoderConfig()


def build_similarity(values, edges=None, edge_strengths=None):
    """By default, the keyframes are 2.5 s apart in one shot."""
    edges = np.arange(len(values) + 1) * 2.5 if edges is None else edges
    centers = (edges[:-1] + edges[1:]) / 2
    return QuerySimilarity(
        config=CONFIG,
        edges=edges,
        edge_strengths=np.zeros(len(values) - 1) if edge_strengths is None else edge_strengths,
        scene_similarity=values,
        threshold=CONFIG.match_threshold,
        action_times=centers,
        action_similarity=values,
        action_embeddings=np.c_[np.cos(centers), np.sin(centers)],
        motion_times=centers,
        motion=np.ones(len(values)),
    )


def list_region_spans(values):
    return sorted((region.start, region.end) for region in build_similarity(values).propose_regions())


@given(st.integers(1, 8), st.integers(0, 999))
def test_decoded_path_equals_the_exhaustive_optimum(step_count, seed):
    rng = np.random.default_rng(seed)
    gains = rng.normal(size=step_count)
    switch_costs = rng.uniform(0, 1.5, step_count - 1)

    def score_path(path):
        return gains @ path - switch_costs @ np.abs(np.diff(np.array(path, int)))

    expected = max(map(score_path, product([0, 1], repeat=step_count)))
    assert score_path(decode_binary_path(gains, switch_costs)) == pytest.approx(expected)


@given(st.integers(1, 200), st.floats(0, 5000), st.integers(0, 999))
def test_regions_are_disjoint_and_inside_their_windows(keyframe_count, clip_start, seed):
    rng = np.random.default_rng(seed)
    edges = clip_start + np.r_[0, rng.uniform(0.04, 4, keyframe_count).cumsum()]
    similarity = build_similarity(
        rng.normal(0.03, 0.04, keyframe_count), edges, rng.random(keyframe_count - 1)
    )
    regions = similarity.propose_regions()
    assert all(first.end <= second.start for first, second in pairwise(sorted(regions)))
    for region in regions:
        start, end = select_window(similarity, region)
        features = compute_window_features(similarity, [region], (start, end))
        assert edges[0] - 1e-6 <= start <= region.start < region.end <= end + 1e-6 <= edges[-1] + 2e-6
        assert MIN_MOMENT_SCORE <= region.score <= 1
        assert np.isfinite(features).all()
        assert features.region_coverage.mean() * (end - start) == pytest.approx(region.end - region.start)


@given(st.integers(1, 40), st.integers(2, 20), st.integers(0, 999))
def test_repeating_a_video_keeps_each_of_its_matches(event_count, repeat_count, seed):
    similarities = np.random.default_rng(seed).normal(0.03, 0.03, event_count)
    threshold = select_threshold(similarities, CONFIG)
    repeated_threshold = select_threshold(np.tile(similarities, repeat_count), CONFIG)
    assert CONFIG.match_threshold <= threshold <= CONFIG.max_match_threshold
    assert ((similarities >= threshold) == (similarities >= repeated_threshold)).all()


def test_a_rare_match_must_be_stronger_than_a_frequent_one():
    assert select_threshold(np.r_[np.full(15, 0.05), np.zeros(5)], CONFIG) < 0.05
    assert select_threshold(np.r_[0.05, np.zeros(19)], CONFIG) > 0.05


@given(st.integers(1, 300), st.floats(0, 5000), st.integers(0, 999))
def test_refined_excerpts_are_disjoint_and_bounded_at_any_length(keyframe_count, clip_start, seed):
    rng = np.random.default_rng(seed)
    edges = clip_start + np.r_[0, rng.uniform(1, 4, keyframe_count).cumsum()]
    cuts = (rng.random(keyframe_count - 1) < 0.05).astype(float)
    similarity = build_similarity(rng.normal(0, 0.04, keyframe_count), edges, cuts)
    excerpts = sorted(select_excerpts(similarity, similarity.propose_regions()))
    assert all(edges[0] <= start < end <= edges[-1] for start, end in excerpts)
    assert all(first[1] <= second[0] for first, second in pairwise(excerpts))
    assert sum(end - start for start, end in excerpts) <= MAX_REFINED_SECONDS


@pytest.mark.parametrize(
    ("values", "expected"), [([0, 0.035, 0.045], [2, 1]), ([0.035, 0.1], []), ([0, 0.01], [])]
)
def test_keyframes_are_verified_only_if_the_best_is_borderline(values, expected):
    assert select_borderline_keyframes(build_similarity(np.array(values))) == expected


def test_growth_factor_raises_the_threshold_only_among_several_events():
    assert select_threshold(np.zeros(1), CONFIG, 1.5) == CONFIG.match_threshold
    assert select_threshold(np.zeros(8), CONFIG, 1.5) > select_threshold(np.zeros(8), CONFIG)


def test_long_uniform_match_is_one_region():
    assert list_region_spans(np.full(400, 0.07)) == [(0, 1000)]


def test_peaks_replace_a_long_region():
    values = np.full(400, 0.07)
    values[100:103] = 0.13
    values[300:302] = 0.13
    assert list_region_spans(values) == [(250, 257.5), (750, 755)]


def test_score_is_monotonic_and_one_half_at_the_threshold():
    similarity = build_similarity(np.zeros(2))
    scores = similarity.convert_to_score(np.linspace(-1, 1, 999))
    assert (np.diff(scores) >= 0).all()
    assert 0 <= scores[0] < scores[-1] <= 1
    assert similarity.convert_to_score(np.array(CONFIG.match_threshold)) == MIN_MOMENT_SCORE
