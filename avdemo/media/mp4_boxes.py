"""Edit a finished MP4's `moov` box, for what FFmpeg's muxer cannot write."""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

HEADER_BYTES = 8
AUDIO_SAMPLE_ENTRY_PATH = (b"mdia", b"minf", b"stbl", b"stsd", None)
SPHERICAL_V1_UUID = bytes.fromhex("ffcc8263f8554a938814587a02521fdd")
SPHERICAL_V1_XML = (
    '<?xml version="1.0"?><rdf:SphericalVideo xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#" '
    'xmlns:GSpherical="http://ns.google.com/videos/1.0/spherical/">{}</rdf:SphericalVideo>'
)


def add_spherical_metadata(path: Path, track_index: int, stereo_mode: str) -> None:
    """Mark a video track as equirectangular, in Google's Spherical Video V1 format.

    `stereo_mode` is "mono", "top-bottom" or "left-right". `moov` must be the file's last box.
    """
    tags = {
        "Spherical": "true",
        "Stitched": "true",
        "StitchingSoftware": "avdemo",
        "ProjectionType": "equirectangular",
    }
    if stereo_mode != "mono":
        tags["StereoMode"] = stereo_mode
    elements = "".join(f"<GSpherical:{name}>{value}</GSpherical:{name}>" for name, value in tags.items())
    box = _build_box(b"uuid", SPHERICAL_V1_UUID + SPHERICAL_V1_XML.format(elements).encode())
    with _edit_moov(path) as moov:
        moov[:] = _edit_box(moov, (b"trak",), lambda payload: payload + box, track_index)


def add_ambisonic_metadata(path: Path, track_index: int, channel_map: tuple[int, ...]) -> None:
    """Mark an audio track as ACN/SN3D ambisonics with an SA3D box. `moov` must be the file's last box."""
    channel_count = len(channel_map)
    order = round(channel_count**0.5) - 1
    box = _build_box(
        b"SA3D", struct.pack(f">BBIBBI{channel_count}I", 0, 0, order, 0, 0, channel_count, *channel_map)
    )
    with _edit_moov(path) as moov:
        box_path = (b"trak", *AUDIO_SAMPLE_ENTRY_PATH)
        moov[:] = _edit_box(moov, box_path, lambda payload: payload + box, track_index)


def limit_duration(path: Path, seconds: float) -> None:
    """End every track's edit list at `seconds`, which hides later frames that earlier frames depend on."""
    with _edit_moov(path) as moov:
        header_start = next(start for box_type, start, _ in _iter_boxes(moov) if box_type == b"mvhd")
        is_64_bit = moov[header_start + HEADER_BYTES]
        (timescale,) = struct.unpack_from(">I", moov, header_start + HEADER_BYTES + (20 if is_64_bit else 12))
        ticks = round(seconds * timescale)
        moov[:] = _edit_box(moov, (b"mvhd",), partial(_limit_header, ticks=ticks, field_count=1))
        track_count = sum(box_type == b"trak" for box_type, _, _ in _iter_boxes(moov))
        for index in range(track_count):
            moov[:] = _edit_box(
                moov, (b"trak", b"tkhd"), partial(_limit_header, ticks=ticks, field_count=2), index
            )
            moov[:] = _edit_box(moov, (b"trak", b"edts", b"elst"), partial(_limit_edits, ticks=ticks), index)


def _limit_header(payload: bytes, ticks: int, field_count: int) -> bytes:
    """Limit the duration in `mvhd` or `tkhd`, which follows two times and `field_count` 32-bit fields."""
    time_field = struct.Struct(">Q" if payload[0] else ">I")
    offset = 4 + 2 * time_field.size + 4 * field_count
    edited_payload = bytearray(payload)
    time_field.pack_into(edited_payload, offset, min(ticks, *time_field.unpack_from(payload, offset)))
    return bytes(edited_payload)


def _limit_edits(payload: bytes, ticks: int) -> bytes:
    entry = struct.Struct(">QqI" if payload[0] else ">IiI")
    edited_payload = payload[:8]  # version, flags and entry count
    for duration, media_time, rate in entry.iter_unpack(payload[8:]):
        limited_duration = min(duration, ticks)
        edited_payload += entry.pack(limited_duration, media_time, rate)
        ticks -= limited_duration
    return edited_payload


@contextmanager
def _edit_moov(path: Path) -> Iterator[bytearray]:
    """Yield the payload of `moov` and write it back. It may grow only if it is the file's last box."""
    with path.open("r+b") as file:
        start = 0
        size, box_type, large_size = struct.unpack(">I4sQ", file.read(16))
        while box_type != b"moov":
            start = file.seek(start + (large_size if size == 1 else size))
            size, box_type, large_size = struct.unpack(">I4sQ", file.read(16))
        file.seek(start + HEADER_BYTES)
        payload = bytearray(file.read(size - HEADER_BYTES))
        yield payload
        file.seek(start)
        file.write(_build_box(b"moov", bytes(payload)))


def _iter_boxes(data: bytes | bytearray) -> Iterator[tuple[bytes, int, int]]:
    """Yield the type, start offset and end offset of each box in `data`."""
    start = 0
    while start < len(data):
        size, box_type = struct.unpack_from(">I4s", data, start)
        yield box_type, start, start + size
        start += size


def _edit_box(
    data: bytes | bytearray,
    box_path: tuple[bytes | None, ...],
    edit: Callable[[bytes], bytes],
    index: int = 0,
) -> bytes:
    """Return `data` with `edit` applied to the payload at `box_path`, if there is one.

    None in `box_path` matches any type. `index` selects among the matches of its first element.
    """
    data = bytes(data)
    if not box_path:
        return edit(data)
    matches = [box for box in _iter_boxes(data) if box_path[0] in (box[0], None)]
    if index >= len(matches):
        return data
    box_type, start, end = matches[index]
    payload = data[start + HEADER_BYTES : end]
    children_start = 8 if box_type == b"stsd" else 0  # its entries follow a version and a count
    payload = payload[:children_start] + _edit_box(payload[children_start:], box_path[1:], edit)
    return data[:start] + _build_box(box_type, payload) + data[end:]


def _build_box(box_type: bytes, payload: bytes) -> bytes:
    return struct.pack(">I4s", HEADER_BYTES + len(payload), box_type) + payload
