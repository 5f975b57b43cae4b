"""`load` on images and arrays."""

import numpy as np
import pytest
from PIL import Image

from avdemo import InputError, load

FRAMES = np.random.default_rng(0).integers(0, 256, (7, 33, 47, 3), np.uint8)
STEREO = np.random.default_rng(0).uniform(-1, 1, (2, 4000)).astype(np.float32)


@pytest.mark.parametrize("convert", [np.asarray, Image.fromarray])
def test_an_image_keeps_its_pixels(convert):
    clip = load(convert(FRAMES[0]))
    assert clip.media_type == "photo"
    assert np.array_equal(next(clip.frames()).pixels, FRAMES[0])


@pytest.mark.parametrize("mode", ["1", "L", "P", "RGBA", "CMYK", "YCbCr"])
def test_a_pil_image_of_any_mode_is_loaded(mode):
    pixels = next(load(Image.new("RGB", (8, 6), "white").convert(mode)).frames()).pixels
    assert pixels.shape == (6, 8, 3)
    assert pixels.min() > 250


def test_a_pil_image_is_made_upright():
    image = Image.fromarray(FRAMES[0])
    image.getexif()[0x0112] = 6
    assert np.array_equal(next(load(image).frames()).pixels, np.rot90(FRAMES[0], -1))


@pytest.mark.parametrize("fps", [10, 30000 / 1001])
def test_frames_keep_their_pixels_and_rate_with_audio(fps):
    clip = load(FRAMES[..., ::-1], STEREO, fps=fps, sample_rate=4000)
    assert (clip.fps, clip.duration, clip.channels) == pytest.approx((fps, len(FRAMES) / fps, 2), abs=1e-3)
    assert np.array_equal([frame.pixels for frame in clip.frames()], FRAMES[..., ::-1])


@pytest.mark.parametrize("samples", [STEREO, STEREO.T.astype(float), (STEREO * 2**15).astype(np.int16)])
def test_audio_keeps_its_samples_in_any_layout(samples):
    clip = load(samples, sample_rate=8000)
    assert (clip.media_type, clip.duration) == ("sound", 0.5)
    assert np.allclose(clip.sound(8000, channels=2), STEREO, atol=1e-4)


@pytest.mark.parametrize(
    ("array", "keywords", "message"),
    [
        (FRAMES, {}, "needs an fps"),
        (FRAMES[0], {"fps": 25}, "applies only to an array of frames"),
        (FRAMES[0], {"sample_rate": 8000}, "applies only to an audio array"),
        (FRAMES[0] / 255, {}, "must be uint8 RGB.*got float64"),
        (FRAMES[0].transpose(2, 0, 1), {}, r"shape \(3, 33, 47\)"),
        (FRAMES[:0], {"fps": 25}, "must be uint8 RGB"),
        (STEREO, {}, "needs a sample_rate"),
        (STEREO.astype(np.int64), {"sample_rate": 8000}, "got int64"),
        (np.zeros((20, 20)), {"sample_rate": 8000}, "up to 8 channels"),
    ],
)
def test_an_ambiguous_array_is_refused(array, keywords, message):
    with pytest.raises(InputError, match=message):
        load(array, **keywords)
