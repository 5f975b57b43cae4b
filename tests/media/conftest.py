import pytest

from tests.media.patterns import make_numbered_frames
from tests.media_factories import make_video, synthesize_tone


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    return make_video(
        tmp_path_factory.mktemp("video") / "a.mp4", make_numbered_frames(50), sound=synthesize_tone(2)
    )
