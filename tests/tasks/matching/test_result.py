import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from avdemo.core.timecode import format_time
from avdemo.media.retiming import OffsetSegment
from avdemo.tasks.matching.offset_estimation import Cue
from avdemo.tasks.matching.result import Match


@given(st.floats(0, 1))
@example(0.697)
@example(0.303)
def test_the_rounded_percentage_agrees_with_the_predicted_label(probability):
    result = Match(None, probability, *[None] * 8)
    percentage = round(100 * result.displayed_probability)
    assert (result.headline == "Not sure") == (30 < percentage < 70)
    assert percentage == pytest.approx(100 * probability, abs=1.001)


def build_result(offset, confidence=0.99, cue=Cue.lips, **fields):
    return Match(None, 0.9, offset, confidence, *[None] * 6, cue=cue, **fields)


@pytest.mark.parametrize(
    ("offset", "cue", "expected_correction", "expected_text"),
    [
        (-0.04, Cue.lips, 0, "in time"),
        (-0.05, Cue.lips, -0.05, "is 0.05 s early."),
        (0.12, Cue.lips, 0, "in time"),
        (0.13, Cue.lips, 0.13, "is 0.13 s late."),
        (0.1, Cue.events, 0, "in time"),
        (-0.15, Cue.events, 0, "about 0.15 s early"),
        (0.21, Cue.events, 0.21, "is 0.21 s late."),
    ],
)
def test_only_a_noticeable_and_precise_offset_is_corrected(offset, cue, expected_correction, expected_text):
    result = build_result(offset, cue=cue)
    assert result.correction == expected_correction
    assert expected_text in result.describe_offset()


def test_unsure_offset_is_named_but_not_corrected():
    result = build_result(0.8, confidence=0.799)
    assert (result.offset, result.correction, result.candidate_offset) == (None, 0, 0.8)
    assert "0.80 s late, with 79% confidence" in result.describe_offset()


def test_drift_and_jumps_are_described():
    segments = OffsetSegment(0, 100, 0, 0.1), OffsetSegment(100, 200, -0.4, -0.3)
    result = build_result(0.1, segments=segments, drift=0.001)
    assert result.varying_correction == segments
    assert result.describe_offset() == (
        "The sound starts in time and ends 0.30 s early. It drifts later by 0.060 s a minute (0.10%). "
        f"It jumps 0.50 s earlier at {format_time(100)}."
    )


def test_unnoticeable_drift_is_not_corrected():
    assert build_result(0.05, segments=(OffsetSegment(0, 100, 0, 0.1),), drift=0.001).varying_correction == ()


def test_a_probable_offset_from_events_is_offered_and_not_corrected():
    result = build_result(0.5, 0.9, Cue.events)
    assert (result.offset, result.correction, result.candidate_offset) == (0.5, 0, 0.5)
    assert "probably 0.50 s late, with 90% confidence" in result.describe_offset()
    assert build_result(0.5, 0.9, Cue.lips).correction == 0.5
