from concurrent.futures import ThreadPoolExecutor

import av
import numpy as np
import pillow_heif
import pytest

from avdemo.media import MediaType, load
from tests.media.patterns import (
    BT2020,
    HLG,
    PQ,
    encode_hdr_signal,
)
from tests.media_factories import make_video

RED = (190, 0, 0)


def write_hdr_photo(path, color, transfer):
    signal = encode_hdr_signal(np.full((64, 64, 3), (np.array(color) / 255) ** 2.4), transfer)
    settings = {"colorspace": BT2020, "color_primaries": BT2020, "color_trc": transfer, "color_range": 1}
    if path.suffix == ".avif":
        # As root, SVT-AV1 gives the calling thread real-time priority. Later subprocesses would inherit it.
        with ThreadPoolExecutor(1) as executor:
            options = {"codec": "libsvtav1", "pix_fmt": "yuv420p10le", "settings": settings}
            executor.submit(make_video, path, [signal], **options).result()
    elif path.suffix == ".heic":
        image = pillow_heif.from_bytes("RGB;16", (64, 64), signal.tobytes())
        tags = {
            "color_primaries": BT2020,
            "transfer_characteristics": transfer,
            "matrix_coefficients": BT2020,
        }
        image.save(path, quality=-1, chroma=444, full_range_flag=1, **tags)
    else:
        encoder = av.CodecContext.create("png", "w")
        encoder.width = encoder.height = 64
        encoder.pix_fmt = "rgb48be"
        frame = av.VideoFrame.from_ndarray(signal, "rgb48le").reformat(format="rgb48be")
        frame.color_primaries = BT2020
        frame.color_trc = transfer
        path.write_bytes(b"".join(map(bytes, encoder.encode(frame) + encoder.encode(None))))
    return path


@pytest.mark.parametrize("suffix", [".avif", ".heic", ".png"])
@pytest.mark.parametrize("transfer", [PQ, HLG])
@pytest.mark.parametrize(("color", "tolerance"), [(RED, 20), ((120, 150, 90), 3)])
def test_an_hdr_photo_is_mapped_to_sdr(tmp_path, suffix, transfer, color, tolerance):
    clip = load(write_hdr_photo(tmp_path / f"a{suffix}", color, transfer))
    assert clip.media_type is MediaType.photo
    pixels = next(clip.frames(size=(21, 15))).pixels
    assert pixels[8, 8].tolist() == pytest.approx(color, abs=tolerance)
