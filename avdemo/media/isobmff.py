"""Metadata from MP4, HEIF and AVIF boxes that neither PyAV nor Pillow exposes."""

import io
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from avdemo.media.files import translate_read_errors
from avdemo.media.tone_mapping import ColorTags

MAX_PAYLOAD_BYTES = 1 << 20  # read from one box; the boxes of interest are far smaller
MAX_SIBLING_COUNT = 10_000  # boxes examined in one parent
_FULL_BOX_HEADER_BYTES = 4  # version and flags
_SA3D_CHANNEL_COUNT_OFFSET = 8


class Box(NamedTuple):
    """A box's four-character type and the byte range [start, end) of its payload."""

    type: bytes
    start: int
    end: int


def read_ambisonic_channel_map(path: Path, track_id: int) -> tuple[int, ...]:
    """Return the stored channel index of each ACN component, from the track's SA3D box.

    The result is empty if the track has no SA3D box or its `channel_map` is not a permutation.
    """
    with translate_read_errors(path), path.open("rb") as file, suppress(struct.error):
        for track in _find_boxes(file, _get_root(file), b"moov", b"trak"):
            if _read_track_id(file, track) != track_id:
                continue
            description = _read_payload(file, track, b"mdia", b"minf", b"stbl", b"stsd")
            _, _, payload = description.partition(b"SA3D")
            (channel_count,) = struct.unpack_from(">I", payload, _SA3D_CHANNEL_COUNT_OFFSET)
            channel_map = struct.unpack_from(f">{channel_count}I", payload, _SA3D_CHANNEL_COUNT_OFFSET + 4)
            return channel_map if sorted(channel_map) == list(range(channel_count)) else ()
    return ()


def read_color_tags(path: Path) -> ColorTags | None:
    """Return the color tags of a HEIF or AVIF file's primary image, if it has them.

    Only the primary item counts: an SDR photo with a gain map also holds a PQ description for another item.
    """
    with (
        translate_read_errors(path),
        path.open("rb") as file,
        suppress(struct.error, StopIteration, IndexError),
    ):
        meta = next(_find_boxes(file, _get_root(file), b"meta"))
        meta = meta._replace(start=meta.start + _FULL_BOX_HEADER_BYTES)
        primary_id = int.from_bytes(_read_payload(file, meta, b"pitm")[_FULL_BOX_HEADER_BYTES:])
        properties = list(_iter_children(file, next(_find_boxes(file, meta, b"iprp", b"ipco"))))
        for index in _parse_property_indices(_read_payload(file, meta, b"iprp", b"ipma"), primary_id):
            if properties[index].type == b"colr":
                payload = _read_payload(file, properties[index])
                if payload.startswith(b"nclx"):
                    return ColorTags(*struct.unpack_from(">2H", payload, 4))
    return None


def _parse_property_indices(payload: bytes, item_id: int) -> list[int]:
    """Return the zero-based indices of the properties that an `ipma` payload associates with the item."""
    version, flags, entry_count = struct.unpack_from(">B2xBI", payload)
    entry_header = struct.Struct(">IB" if version else ">HB")
    index_format = "H" if flags & 1 else "B"
    index_mask = 0x7FFF if flags & 1 else 0x7F  # the top bit marks an essential property
    offset = 8
    for _ in range(entry_count):
        entry_id, association_count = entry_header.unpack_from(payload, offset)
        offset += entry_header.size
        associations = struct.Struct(f">{association_count}{index_format}")
        if entry_id == item_id:
            numbers = [value & index_mask for value in associations.unpack_from(payload, offset)]
            return [number - 1 for number in numbers if number]
        offset += associations.size
    return []


def _read_track_id(file: BinaryIO, track: Box) -> int:
    header = _read_payload(file, track, b"tkhd")
    has_64_bit_times = header.startswith(b"\x01")
    return struct.unpack_from(">I", header, 20 if has_64_bit_times else 12)[0]


def _get_root(file: BinaryIO) -> Box:
    return Box(b"", 0, file.seek(0, io.SEEK_END))


def _iter_children(file: BinaryIO, parent: Box) -> Iterator[Box]:
    offset = parent.start
    for _ in range(MAX_SIBLING_COUNT):
        if offset + 8 > parent.end:
            return
        file.seek(offset)
        size, box_type = struct.unpack(">I4s", file.read(8))
        if size == 1:
            (size,) = struct.unpack(">Q", file.read(8))
        end = min(offset + size, parent.end) if size else parent.end
        if end < file.tell():
            return
        yield Box(box_type, file.tell(), end)
        offset = end


def _find_boxes(file: BinaryIO, parent: Box, *box_types: bytes) -> Iterator[Box]:
    """Yield the descendants of `parent` at the path `box_types`."""
    if not box_types:
        yield parent
        return
    for child in _iter_children(file, parent):
        if child.type == box_types[0]:
            yield from _find_boxes(file, child, *box_types[1:])


def _read_payload(file: BinaryIO, parent: Box, *box_types: bytes) -> bytes:
    """Return the payload of the first box at the path `box_types`, or b"" if there is none."""
    box = next(_find_boxes(file, parent, *box_types), None)
    if box is None:
        return b""
    file.seek(box.start)
    return file.read(min(box.end - box.start, MAX_PAYLOAD_BYTES))
