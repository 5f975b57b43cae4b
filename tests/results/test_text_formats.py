import csv
import html

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from avdemo.results.text_formats import write_csv, write_vtt


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("text-formats")


def round_trip_csv(directory, rows, delimiter=","):
    write_csv(directory / "a.csv", ["text"], rows)
    quoting = csv.QUOTE_NONNUMERIC if delimiter == "," else csv.QUOTE_MINIMAL
    with (directory / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter=delimiter, quoting=quoting))[1:]


def test_csv_preserves_text_and_numbers(directory):
    row = ['Zoë, "犬"\r\n🐕; a-b', "12", -1.5, 7, np.float64(0.25), np.float32(0.1), np.int64(-3)]
    assert round_trip_csv(directory, [row]) == [[*row[:5], 0.1, -3]]
    assert (directory / "a.csv").read_bytes().startswith(b'\xef\xbb\xbf"text"\r\n')
    assert round_trip_csv(directory, [[np.nan, -np.inf, "caf\udce9.mp4"]]) == [["", "", "caf?.mp4"]]


@pytest.mark.parametrize("text", ["=1+1", "+x", "-x", "@x", "\tx", "\rx", "  =1+1", "\uff1d1+1"])
def test_csv_escapes_a_formula_prefix(directory, text):
    assert round_trip_csv(directory, [[text]]) == [["'" + text]]


def test_csv_escapes_formulas_after_a_semicolon_or_line_break(directory):
    cells = [cell for row in round_trip_csv(directory, [[1, "a;=1+1;b\n=2+2"]], ";") for cell in row]
    assert len(cells) == 4
    assert not any(cell.startswith("=") for cell in cells)


def test_csv_write_failure_keeps_the_previous_file(tmp_path):
    (tmp_path / "a.csv").write_text("old")
    with pytest.raises(ZeroDivisionError):
        write_csv(tmp_path / "a.csv", ["fraction"], ([1 / count] for count in (1, 0)))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_vtt_cues_are_sorted_and_have_positive_durations(directory):
    write_vtt(
        directory / "a.vtt", [(3599.9996, 36061.25, "late"), (2, 2, "b"), (2, 3, "a"), (-0.01, 1, "x\r\ny")]
    )
    assert (directory / "a.vtt").read_bytes().decode().split("\n\n") == [
        "WEBVTT",
        "00:00:00.000 --> 00:00:01.000\nx\ny",
        "00:00:02.000 --> 00:00:02.001\nb",
        "00:00:02.000 --> 00:00:03.000\na",
        "01:00:00.000 --> 10:01:01.250\nlate",
        "",
    ]


@given(st.lists(st.sampled_from(["\n", " ", "<b>", "&amp;", "-->", "犬"]), min_size=1).map("".join))
@example("\n\na\n\n\nb\n")
def test_vtt_escapes_markup_and_blank_lines(directory, text):
    write_vtt(directory / "a.vtt", [(0, 1, text)])
    _, cue, trailing_text = (directory / "a.vtt").read_text(encoding="utf-8").split("\n\n")
    payload = cue.split("\n", 1)[1]
    assert html.unescape(payload) == text
    assert trailing_text == ""
    assert "<" not in payload
    assert "-->" not in payload
