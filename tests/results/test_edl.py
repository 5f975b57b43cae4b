import subprocess
import sys
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.core.smpte import NTSC_FACTOR, STANDARD_RATES
from avdemo.media import load, write_picture
from avdemo.results.edl import write_edl
from tests.media.patterns import make_flat_image
from tests.media_factories import make_audio, make_video, synthesize_tone


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("exports")


@pytest.fixture(scope="module")
def make_clip(directory):
    """A factory of clips with a declared duration of two hours. Writing an EDL decodes nothing."""
    clip = load(make_video(directory / "a.mp4", [make_flat_image(90)] * 3))

    def build_clip(rate=25, timecode=""):
        video = replace(clip.picture, rate=Fraction(rate), timecode=timecode)
        return replace(clip, picture=video, source_duration=7200)

    return build_clip


def render_edl_lines(directory, cuts, title="Reel"):
    write_edl(directory / "a.edl", title, cuts)
    return [line for line in (directory / "a.edl").read_text(encoding="utf-8").splitlines() if line]


def render_events(directory, cuts):
    """Return the track code, source in and out, and record in and out of each event."""
    rows = [line.split() for line in render_edl_lines(directory, cuts) if line[0].isdigit()]
    return [(row[2], *row[4:]) for row in rows]


def convert_to_frame_index(label, rate):
    hours, minutes, seconds, frame_number = map(int, label.split(":"))
    return (3600 * hours + 60 * minutes + seconds) * round(rate) + frame_number


def test_export_modules_do_not_import_torch():
    code = "import sys, avdemo.results.edl, avdemo.results.writer; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_an_edl_has_the_cmx_3600_layout(directory, make_clip):
    write_edl(directory / "a.edl", "Dogs", [(make_clip(), 61, 62.52, "a dog"), (make_clip(), 0, 1, "")])
    assert (directory / "a.edl").read_bytes().decode().split("\r\n") == [
        "TITLE: Dogs (25 fps)",
        "FCM: NON-DROP FRAME",
        "",
        "001  AX       V     C        00:01:01:00 00:01:02:13 00:00:00:00 00:00:01:13",
        "* FROM CLIP NAME: a.mp4",
        "* COMMENT: a dog",
        "",
        "002  AX       V     C        00:00:00:00 00:00:01:00 00:00:01:13 00:00:02:13",
        "* FROM CLIP NAME: a.mp4",
        "",
        "",
    ]


def test_an_empty_edl_has_only_a_header(directory):
    assert render_edl_lines(directory, []) == ["TITLE: Reel (25 fps)", "FCM: NON-DROP FRAME"]


@given(
    st.sampled_from(STANDARD_RATES),
    st.lists(st.tuples(st.integers(0, 150_000), st.integers(0, 500)), max_size=6),
)
def test_cuts_are_frame_exact_and_contiguous(directory, make_clip, rate, spans):
    cuts = [
        (make_clip(rate), round(float(start / rate), 3), round(float((start + length) / rate), 3), "")
        for start, length in spans
    ]
    record_start = 0
    for (start, length), (_, *labels) in zip(spans, render_events(directory, cuts), strict=True):
        frame_count = max(length, 1)
        expected = [start, start + frame_count, record_start, record_start + frame_count]
        assert [convert_to_frame_index(label, rate) for label in labels] == expected
        record_start += frame_count


def test_cuts_stay_within_the_source(directory, make_clip):
    events = render_events(directory, [(make_clip(), 7200, 7300, ""), (make_clip(), -1, 1, "")])
    assert [event[1:3] for event in events] == [
        ("01:59:59:24", "02:00:00:00"),
        ("00:00:00:00", "00:00:01:00"),
    ]


def test_mixed_rates_use_the_highest_rate(directory, make_clip):
    cuts = [(make_clip(24, "10:00:00:12"), 1, 2.5, ""), (make_clip(50), 0.98, 2, "")]
    assert render_events(directory, cuts) == [
        ("V", "10:00:01:25", "10:00:03:00", "00:00:00:00", "00:00:01:25"),
        ("V", "00:00:00:49", "00:00:02:00", "00:00:01:25", "00:00:02:26"),
    ]
    assert [line for line in render_edl_lines(directory, cuts) if "SOURCE" in line] == [
        "* SOURCE FRAMES: 24 to 60 at 24 fps"
    ]


@pytest.mark.parametrize(
    ("name", "rate", "start", "end"),
    [
        ("a.mov", 30 * NTSC_FACTOR, "01:00:59;28", "01:01:00;03"),
        ("a.mp4", 50, "14:30:00:48", "14:30:01:01"),
        ("a.mkv", 24 * NTSC_FACTOR, "01:00:59:22", "01:01:00:01"),
    ],
)
def test_source_times_start_at_the_embedded_timecode(tmp_path, monkeypatch, name, rate, start, end):
    def open_with_timecode(*arguments, **keywords):
        container = av_open(*arguments, **keywords)
        container.metadata["timecode"] = start
        return container

    av_open = av.open
    with monkeypatch.context() as patch:
        patch.setattr(av, "open", open_with_timecode)
        make_video(tmp_path / name, [make_flat_image(90)] * 3, rate)
    clip = load(tmp_path / name)
    assert render_events(tmp_path, [(clip, clip.start, clip.end, "")])[0][1:3] == (start, end)


@pytest.mark.parametrize(
    ("rate", "timecode", "span", "expected"),
    [
        (25, "23:59:58:00", (1, 4), ("23:59:59:00", "24:00:02:00")),
        (25, "23:59:58:00", (1, 2), ("23:59:59:00", "24:00:00:00")),
        (25, "23:59:58:00", (3, 4), ("00:00:01:00", "00:00:02:00")),
        (30 * NTSC_FACTOR, "23:59:58;00", (1, 4), ("23:59:59;00", "24:00:02;00")),
    ],
)
def test_an_out_point_past_midnight_stays_after_its_in_point(
    directory, make_clip, rate, timecode, span, expected
):
    assert render_events(directory, [(make_clip(rate, timecode), *span, "")])[0][1:3] == expected


def test_each_source_keeps_its_drop_frame_mode(directory, make_clip):
    cuts = [
        (make_clip(30 * NTSC_FACTOR, start), 0, 60.06, "") for start in ("01:00:00;00", "soon", "01:00:00;00")
    ]
    assert [line[5:] for line in render_edl_lines(directory, cuts) if "FCM" in line] == [
        "DROP FRAME",
        "NON-DROP FRAME",
        "DROP FRAME",
    ]
    assert render_events(directory, cuts)[1] == (
        "V",
        "00:00:00:00",
        "00:01:00:00",
        "00:01:00;02",
        "00:02:00;04",
    )


def test_track_codes_match_the_streams_of_each_file(tmp_path):
    mono = synthesize_tone(1)
    stereo = np.tile(mono, (2, 1))
    write_picture(tmp_path / "a.png", make_flat_image(90))
    clips = [
        load(make_video(tmp_path / "mono.mp4", [make_flat_image(90)] * 25, sound=mono)),
        load(make_video(tmp_path / "stereo.mp4", [make_flat_image(90)] * 25, sound=stereo)),
        load(make_audio(tmp_path / "mono.wav", mono)),
        load(make_audio(tmp_path / "stereo.wav", stereo)),
        load(tmp_path / "a.png"),
        load(tmp_path / "mono.mp4", audio=tmp_path / "stereo.wav"),
    ]
    cuts = [(clip, 0, 1, "") for clip in clips]
    events = render_events(tmp_path, cuts)
    assert [event[0] for event in events] == ["B", "AA/V", "A", "AA", "V", "V", "AA"]
    assert events[-1][3:] == events[-2][3:] == ("00:00:05:00", "00:00:06:00")
    assert render_edl_lines(tmp_path, cuts)[-1] == "* FROM CLIP NAME: stereo.wav"


def test_event_numbers_continue_past_999(directory, make_clip):
    event_lines = [
        line for line in render_edl_lines(directory, [(make_clip(), 0, 1, "")] * 1000) if line[0].isdigit()
    ][-2:]
    assert [line[:7] for line in event_lines] == ["999  AX", "1000 AX"]


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r", "\x0b", "\x85", "\u2028"])
def test_text_cannot_inject_a_line(directory, make_clip, line_break):
    clip = replace(make_clip(), path=directory / f"犬  a{line_break}002.mp4")
    title, _, _, *notes = render_edl_lines(
        directory, [(clip, 0, 1, f"FROM CLIP NAME: b{line_break}003")], f"a{line_break}004" * 30
    )
    assert title.startswith("TITLE: a 004")
    assert len(title) <= len("TITLE: ") + 70
    assert notes == ["* FROM CLIP NAME: 犬  a 002.mp4", "* COMMENT: FROM CLIP NAME: b 003"]
