import struct

import av
import pytest

from avdemo.media import load
from tests.media.patterns import (
    make_numbered_frames,
)
from tests.media_factories import make_video


def compute_ogg_checksum(page):
    checksum = 0
    for byte in page:
        checksum ^= byte << 24
        for _ in range(8):
            checksum = (checksum << 1) ^ 0x104C11DB7 if checksum >> 31 else checksum << 1
    return checksum


def pack_ogg_page(page_index, flags, granule_position, packets):
    header = struct.pack("<4sBBqIIIB", b"OggS", 0, flags, granule_position, 1, page_index, 0, len(packets))
    page = bytearray(header + bytes(map(len, packets)) + b"".join(packets))
    struct.pack_into("<I", page, 22, compute_ogg_checksum(page))
    return page


def test_an_ogg_whose_last_packet_claims_2_to_the_32_samples_opens(tmp_path):
    speex_header = struct.pack("<8s20s13i", b"Speex   ", b"1.2", 1, 80, 8000, 0, 4, 1, -1, 160, 0, 1, 0, 0, 0)
    one_second_packets = [b"\x03"] * 50  # empty narrowband frames of 160 samples
    pages = [
        pack_ogg_page(0, 2, 0, [speex_header]),
        pack_ogg_page(1, 0, 0, [bytes(8)]),
        pack_ogg_page(2, 0, 8000, one_second_packets),
        pack_ogg_page(3, 4, 16000 - 500, one_second_packets),  # trims more than the last packet holds
    ]
    path = tmp_path / "a.ogg"
    path.write_bytes(b"".join(pages))
    with av.open(path) as container:
        assert max(packet.duration or 0 for packet in container.demux()) > 2**31
    assert load(path).duration == pytest.approx(2, abs=0.1)


def test_a_recording_without_a_duration_is_measured(tmp_path):
    path = make_video(tmp_path / "a.webm", make_numbered_frames(50), container_options={"live": "1"})
    with av.open(path) as container:
        assert container.duration is None
    clip = load(path)
    assert clip.duration == 2
    assert clip.fps == 25
    assert not clip.playable
