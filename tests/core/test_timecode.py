import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo import InputError
from avdemo.core.timecode import format_time, parse_time


@given(st.floats(0, 20_000))
def test_formatted_time_parses_back(seconds):
    assert parse_time(format_time(seconds)) == pytest.approx(seconds, abs=0.0501)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [(" 90 ", 90), ("1,5", 1.5), (".5s", 0.5), ("01:02:03", 3723), ("2:05.25", 125.25), ("", None)],
)
def test_typed_time_is_parsed(text, seconds):
    assert parse_time(text) == seconds


@pytest.mark.parametrize("text", ["-1", "1,500", "00:00:01:12", "nan", "soon"])
def test_ambiguous_time_is_rejected(text):
    with pytest.raises(InputError, match="not a time"):
        parse_time(text)
