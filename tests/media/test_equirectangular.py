import numpy as np
import pytest

from avdemo import InputError, load
from avdemo.media.equirectangular import Panorama
from tests.ambisonic_fixtures import load_panorama
from tests.media.patterns import compute_mean_difference
from tests.media_factories import make_video
from tests.scenes import EXAMPLES, load_scene_frame


def load_untagged_video(directory, pixels):
    return load(make_video(directory / "a.mp4", [pixels] * 2))


@pytest.mark.parametrize("size", [(512, 256), (640, 360)])
def test_a_monoscopic_panorama_is_detected_without_metadata(tmp_path, size):
    assert not Panorama.from_clip(load_untagged_video(tmp_path, load_panorama(*size))).is_stacked


def test_a_stacked_stereo_panorama_gives_the_left_view(tmp_path):
    left_view = load_panorama()
    right_view = np.roll(left_view, 2, 1)
    panorama = Panorama.from_clip(load_untagged_video(tmp_path, np.vstack([left_view, right_view])))
    assert compute_mean_difference(next(panorama.iter_frames(25, (512, 256), 0, 0)), left_view) < 6


@pytest.mark.parametrize(
    "build_frame",
    [
        lambda: load_scene_frame("rabbit"),
        lambda: np.pad(load_scene_frame("man")[:, 40:-40], ((0, 0), (40, 40), (0, 0))),
        lambda: load_panorama(256, 256),
    ],
    ids=["discontinuous_seam", "pillarbox", "square"],
)
def test_a_flat_video_is_rejected(tmp_path, build_frame):
    with pytest.raises(InputError, match=r"flat video.*equirectangular"):
        Panorama.from_clip(load_untagged_video(tmp_path, build_frame()))


def test_a_flat_photo_is_rejected():
    with pytest.raises(InputError, match="flat photo"):
        Panorama.from_clip(load(EXAMPLES / "cow.jpg"))
