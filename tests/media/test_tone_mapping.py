import numpy as np
import pytest

from avdemo.media import load, write_video
from tests.media.patterns import (
    BARS,
    BT2020,
    HLG,
    PQ,
    encode_hdr_signal,
    make_color_bars,
    read_first_frame,
)
from tests.media_factories import make_video


def make_hdr_video(path, linear_rgb, transfer):
    """Write 10-bit HEVC of linear BT.709 pixels, where 1 is the reference white of 203 nits."""
    return make_video(
        path,
        [encode_hdr_signal(linear_rgb, transfer)] * 2,
        codec="libx265",
        pix_fmt="yuv420p10le",
        settings={"colorspace": BT2020, "color_primaries": BT2020, "color_trc": transfer},
        options={"crf": "4", "x265-params": "log-level=none:bframes=0"},
    )


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_keeps_its_colors(tmp_path, transfer):
    clip = load(make_hdr_video(tmp_path / "a.mov", (make_color_bars() / 255) ** 2.4, transfer))
    assert not clip.playable
    write_video(tmp_path / "out.mp4", clip)
    for pixels in (read_first_frame(clip), read_first_frame(load(tmp_path / "out.mp4"))):
        error = np.abs(pixels[16, 8::16] - BARS)
        assert error[BARS > 0].max() <= 8
        assert error.max() <= 30  # gamma magnifies small errors in a channel whose value is 0


@pytest.mark.parametrize("transfer", [HLG, PQ])
def test_hdr_highlights_are_not_clipped(tmp_path, transfer):
    linear_rgb = np.tile(np.repeat([0.5, 1, 2, 4], 16)[None, :, None], (32, 1, 3))
    clip = load(make_hdr_video(tmp_path / "a.mov", linear_rgb, transfer))
    gray_levels = read_first_frame(clip)[16, 8::16, 1].astype(int)
    assert gray_levels[1] > 220
    assert (np.diff(gray_levels) > 2).all()
