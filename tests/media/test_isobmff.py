import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.media import load
from avdemo.media.ambisonics import AmbisonicTrack
from avdemo.media.isobmff import read_ambisonic_channel_map, read_color_tags
from tests.media_factories import make_audio, synthesize_tone

AMBIX_GAINS = np.array([1, 0.8, 0, 0.6])  # W, Y, Z, X


def pack_box(box_type, *payloads):
    payload = b"".join(payloads)
    return struct.pack(">I4s", 8 + len(payload), box_type) + payload


def write_ambisonic_file(path, gains, channel_map, codec):
    """Write four channels and append an SA3D box to their sample entry. The `moov` box is last."""
    make_audio(path, np.outer(gains, synthesize_tone(0.5)), codec=codec, layout="4.0")
    data = bytearray(path.read_bytes())
    box = pack_box(b"SA3D", struct.pack(">BBIBBI4I", 0, 0, 1, 0, 0, 4, *channel_map))
    offsets = [data.rindex(b"moov") - 4]
    for box_type in (b"trak", b"mdia", b"minf", b"stbl", b"stsd"):
        offsets.append(data.index(box_type, offsets[-1]) - 4)
    offsets.append(offsets[-1] + 16)
    for offset in offsets:
        (size,) = struct.unpack_from(">I", data, offset)
        struct.pack_into(">I", data, offset, size + len(box))
    data[offset + size : offset + size] = box
    path.write_bytes(data)
    return path


def pack_heif_metadata(primary_id):
    """Item 1 is tagged as sRGB and item 2 as PQ, as in a photo with a gain map."""
    colors = [pack_box(b"colr", b"nclx", struct.pack(">3HB", *tags, 0)) for tags in [(9, 16, 9), (1, 13, 1)]]
    associations = struct.pack(">2I", 0, 2) + struct.pack(">HBB", 1, 1, 0x82) + struct.pack(">HBB", 2, 1, 1)
    properties = pack_box(b"iprp", pack_box(b"ipco", *colors), pack_box(b"ipma", associations))
    return pack_box(b"meta", bytes(4), pack_box(b"pitm", struct.pack(">IH", 0, primary_id)), properties)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "aac"), ("a.mov", "pcm_s16le")])
@pytest.mark.parametrize("channel_map", [(0, 1, 2, 3), (0, 2, 3, 1), (2, 1, 3, 0)])
def test_the_sa3d_channel_map_is_applied(tmp_path, name, codec, channel_map):
    stored_gains = np.empty(4)
    stored_gains[list(channel_map)] = AMBIX_GAINS
    clip = load(write_ambisonic_file(tmp_path / name, stored_gains, channel_map, codec))
    samples = AmbisonicTrack.from_clip(clip).read_samples(48000)
    tone = synthesize_tone(0.5)
    assert samples @ tone / (tone @ tone) == pytest.approx(AMBIX_GAINS, abs=0.03)
    assert np.allclose(clip.sound(48000), samples[0], atol=1e-5)


def test_a_channel_map_that_is_not_a_permutation_is_ignored(tmp_path):
    path = write_ambisonic_file(tmp_path / "a.mp4", AMBIX_GAINS, (0, 1, 1, 9), "aac")
    assert read_ambisonic_channel_map(path, 1) == ()


@pytest.mark.parametrize(("primary_id", "expected"), [(1, (1, 13)), (2, (9, 16)), (3, None)])
def test_color_tags_are_those_of_the_primary_item(tmp_path, primary_id, expected):
    (tmp_path / "a.heic").write_bytes(pack_heif_metadata(primary_id))
    assert read_color_tags(tmp_path / "a.heic") == expected


@pytest.fixture(scope="module")
def metadata_path(tmp_path_factory):
    return tmp_path_factory.mktemp("boxes") / "a.mp4"


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 255)), max_size=4), st.integers(0, 300))
def test_corrupt_boxes_give_a_valid_result_or_none(metadata_path, corruptions, length):
    entry = pack_box(b"SA3D", struct.pack(">BBIBBI4I", 0, 0, 1, 0, 0, 4, 0, 2, 3, 1))
    for box_type in (b"stsd", b"stbl", b"minf", b"mdia"):
        entry = pack_box(box_type, entry)
    track = pack_box(b"trak", pack_box(b"tkhd", struct.pack(">4I", 0, 0, 0, 1)), entry)
    data = bytearray(pack_heif_metadata(2) + pack_box(b"moov", track))
    for offset, value in corruptions:
        data[offset % len(data)] = value
    metadata_path.write_bytes(data[:length])
    channel_map = read_ambisonic_channel_map(metadata_path, 1)
    assert sorted(channel_map) == list(range(len(channel_map)))
    tags = read_color_tags(metadata_path)
    assert tags is None or struct.pack(">4s2H", b"nclx", *tags) in data
