import numpy as np
import pytest

from avdemo.media import hardware, load, write_video
from avdemo.settings import ASSETS

TALKER_PATH = ASSETS / "examples" / "talker.mp4"


def export_first_frame(path):
    write_video(path, load(TALKER_PATH, end=0.2), size=(320, 240))
    return next(load(path).frames()).pixels.astype(int)


@pytest.mark.parametrize("device", ["cuda", "videotoolbox", "misspelt"])
def test_an_export_has_the_same_frames_whether_or_not_the_device_exists(tmp_path, monkeypatch, device):
    expected = export_first_frame(tmp_path / "software.mp4")
    monkeypatch.setenv("AVDEMO_VIDEO_DEVICE", device)
    assert np.abs(export_first_frame(tmp_path / "hardware.mp4") - expected).mean() < 5


def test_an_encoder_that_opens_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("AVDEMO_VIDEO_DEVICE", "stand-in")
    monkeypatch.setitem(hardware.ENCODER_NAMES, "stand-in", "mpeg4")
    export_first_frame(tmp_path / "a.mp4")
    assert b"mp4v" in (tmp_path / "a.mp4").read_bytes()
