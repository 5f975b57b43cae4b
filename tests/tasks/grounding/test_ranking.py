from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from avdemo.tasks.grounding.moment import Modality, Moment, SearchResult
from avdemo.tasks.grounding.ranking import find_candidates, group_moments, list_incidental_moments

PICTURE, SOUND, SPEECH = Modality


def test_coincident_moments_of_different_modalities_form_one_group():
    seen = Moment(4, 7, 0.9, PICTURE)
    heard = Moment(4.5, 7.5, 0.8, SOUND, "dog")
    later = Moment(7, 12, 0.7, PICTURE)
    groups = group_moments([seen, heard, later])
    assert [group.moments for group in groups] == [(seen, heard), (later,)]
    assert groups[0].span == (4, 7.5)


def test_a_spoken_word_is_not_extended_to_a_long_visual_moment():
    moments = [Moment(30, 31, 0.95, SPEECH, "dog"), Moment(0, 60, 0.9, PICTURE)]
    assert [group.span for group in group_moments(moments)] == [(30, 31), (0, 60)]


def test_only_a_long_weak_visual_moment_of_a_spoken_phrase_is_incidental():
    long_weak = Moment(0, 60, 0.6, PICTURE)
    visual_moments = [long_weak, Moment(60, 120, 0.8, PICTURE), Moment(130, 133, 0.6, PICTURE)]
    assert list_incidental_moments([Moment(3, 4, 0.95, SPEECH), *visual_moments]) == [long_weak]
    assert list_incidental_moments([Moment(3, 4, 0.7, SPEECH), *visual_moments]) == []


def test_candidates_are_the_separate_peaks():
    saliency = np.array([0, 0.2, 0.4, 0.38, 0.25, 0, 0.2, 0.2, 0, 0, 0])
    candidates = find_candidates(SearchResult([], np.arange(11.0), saliency), SOUND)
    assert candidates == [Moment(1.5, 3.5, 0.4, SOUND), Moment(5.5, 7.5, 0.2, SOUND)]


@given(st.lists(st.floats(0, 1), max_size=30), st.floats(0, 5000))
def test_candidates_are_disjoint_and_score_below_a_match(values, start):
    times = start + np.arange(len(values)) / 2
    candidates = find_candidates(SearchResult([], times, np.array(values)), PICTURE)
    assert len(candidates) <= 3
    assert all(times[0] <= item.start < item.end <= times[-1] and item.score < 0.5 for item in candidates)
    assert all(first.score >= second.score for first, second in pairwise(candidates))
    spans = sorted((item.start, item.end) for item in candidates)
    assert all(first[1] <= second[0] for first, second in pairwise(spans))
