from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.core.smpte import DROP_FRAME_RATES, NTSC_FACTOR, STANDARD_RATES, Timecode, find_standard_rate


@pytest.mark.parametrize(
    ("frame_index", "nominal_rate", "expected"),
    [
        (1799, 30, "00:00:59;29"),
        (1800, 30, "00:01:00;02"),
        (17981, 30, "00:09:59;29"),
        (17982, 30, "00:10:00;00"),
        (107892, 30, "01:00:00;00"),
        (3600, 60, "00:01:00;04"),
        (24 * 107892, 30, "00:00:00;00"),
    ],
)
def test_drop_frame_labels_skip_nine_minutes_in_ten(frame_index, nominal_rate, expected):
    assert str(Timecode(frame_index, nominal_rate * NTSC_FACTOR, is_drop_frame=True)) == expected


@given(st.sampled_from(STANDARD_RATES), st.integers(1, 1400), st.integers(-5, 5), st.booleans())
def test_labels_are_unique_and_parse_back(rate, minutes, offset, is_drop_frame):
    is_drop_frame = is_drop_frame and rate in DROP_FRAME_RATES
    timecode = Timecode(
        round(minutes * 60 * (rate if is_drop_frame else round(rate))) + offset, rate, is_drop_frame
    )
    assert Timecode.from_label(str(timecode), rate, rate) == timecode
    assert str(timecode) < str(timecode.add_frames(1))


@pytest.mark.parametrize(
    ("rate", "expected"),
    [
        (12, 24),
        (12.5, 25),
        (15, 30),
        (17, 24 * NTSC_FACTOR),
        (100, 50),
        (120 * NTSC_FACTOR, 60 * NTSC_FACTOR),
    ],
)
def test_a_nonstandard_rate_maps_to_a_standard_rate(rate, expected):
    assert find_standard_rate(Fraction(rate)) == expected
