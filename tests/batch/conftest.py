import pytest

from tests.concept_clips import write_concept_video
from tests.fakes import synthesize_concept
from tests.media_factories import make_audio


@pytest.fixture
def clip_directory(tmp_path):
    """Three short videos, of which two have the same name, a damaged video and an audio file."""
    directory = tmp_path / "clips"
    write_concept_video(directory / "a" / "clip.mp4", "dog")
    write_concept_video(directory / "b" / "clip.mp4", "sheep")
    write_concept_video(directory / "=1+1.mp4", "horse")
    (directory / "broken.mp4").write_text("not a video")
    make_audio(directory / "bark.wav", synthesize_concept("dog", 1))
    return directory
