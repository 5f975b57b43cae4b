import pytest

import avdemo
from avdemo.features.transcript import Word
from tests.face_clips import EXAMPLES


@pytest.fixture
def search_twins(runtime, monkeypatch):
    """Only the right face of the example is in sync. The fake encoders do not hear speech in it."""
    words = [Word(0.6, 1.6, "hello"), Word(1.6, 3.0, "world.")]
    monkeypatch.setattr("avdemo.tasks.grounding.search.transcribe_clip", lambda *arguments: words)
    clip = avdemo.load(EXAMPLES / "twin-talkers.mp4", end=4)
    return lambda **arguments: avdemo.find_moments(
        clip, "hello world", senses="speech", runtime=runtime, **arguments
    )


def test_lines_moments_and_exports_name_the_speaker(search_twins, tmp_path):
    result = search_twins()
    assert [line.speaker for line in result.lines] == ["person 2"]
    assert [moment.speaker for moment in result.moments] == ["person 2"]
    result.save(tmp_path, reel=False)
    assert "<v person 2>hello world." in (tmp_path / "transcript.vtt").read_text()


def test_a_long_video_has_speakers_only_on_request(search_twins, monkeypatch):
    monkeypatch.setattr("avdemo.tasks.grounding.search.MAX_AUTOMATIC_SECONDS", 3)
    assert [line.speaker for line in search_twins().lines] == [""]
    assert [line.speaker for line in search_twins(speakers=True).lines] == ["person 2"]
