"""Finding, validating and hashing media files."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from avdemo.core.filesystem import get_cache_path, write_atomically
from avdemo.errors import InputError
from avdemo.settings import Settings

PathLike = str | os.PathLike[str]

_VIDEO_SUFFIXES = (
    "264 265 360 3g2 3gp 3gpp apng asf avi avifs divx dv f4v flv h264 h265 hevc insv ivf m1v m2t m2ts m2v "
    "m4v mjpeg mjpg mkv mod mov mp4 mpe mpeg mpg mqv mts mxf nut ogm ogv osv qt rm rmvb tod ts vob vro webm "
    "wmv wtv y4m"
)
# JPEG XL cannot be decoded. It is listed so that a directory of such photos gets that explanation.
_PHOTO_SUFFIXES = (
    "avif bmp dib gif heic heif hif insp j2k jfif jp2 jpe jpeg jpg jxl mpo pbm pgm png pnm ppm tif tiff webp"
)
_AUDIO_SUFFIXES = (
    "3ga aac ac3 aif aifc aiff amb amr ape au awb bwf caf dts eac3 ec3 f4a flac m4a m4b m4r mka mp2 mp3 mpga "
    "oga ogg opus ra rf64 spx tta w64 wav wave weba wma wv"
)
SUFFIXES = frozenset(
    f".{suffix}"
    for suffixes in (_VIDEO_SUFFIXES, _PHOTO_SUFFIXES, _AUDIO_SUFFIXES)
    for suffix in suffixes.split()
)
LARGE_FILE_BYTES = 3 * 10**6  # the size from which a file's hash is cached on disk
MTIME_RESOLUTION_SECONDS = 3  # some file systems give two changes within this time the same mtime


def is_media(path: Path) -> bool:
    """Return whether `path` has the suffix of a video, photo or audio file and is not hidden."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def find_media(directory: PathLike) -> list[Path]:
    """Return the sorted media files under `directory`, excluding hidden files and hidden subdirectories."""
    root = Path(directory)
    if not root.is_dir():
        raise InputError(f"{root.name} is not a directory; choose one that contains media files.")
    paths = (path for path in root.rglob("*") if is_media(path) and path.is_file())
    return sorted(path for path in paths if not _has_hidden_part(path.relative_to(root)))


def require_existing_file(location: PathLike) -> Path:
    """Return the absolute path of `location`, or raise InputError unless it is a non-empty regular file."""
    if re.match(r"[a-zA-Z][\w+.-]+://", os.fspath(location)):
        raise InputError("URLs are not opened; download the file and use the local copy.")
    path = Path(location).absolute()
    with translate_read_errors(path):
        if path.is_dir():
            raise InputError(f"{path.name} is a directory; choose a video, photo or audio file inside it.")
        if not path.is_file():
            raise InputError(f"There is no file called {path.name}; check its name and directory.")
        if not path.stat().st_size:
            raise InputError(f"{path.name} is empty; copy or export it again.")
    return path


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert an OSError from reading `path` in the `with` block to an InputError that names the cause."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path.name} cannot be read: {error.strerror or error}.") from error


def compute_content_id(path: Path) -> str:
    """Return a hash of the whole file, cached until its size, timestamps or inode change."""
    with translate_read_errors(path):
        file_status = path.stat()
        return _get_cached_hash(
            path, file_status.st_size, file_status.st_mtime_ns, file_status.st_ctime_ns, file_status.st_ino
        )


def _has_hidden_part(path: Path) -> bool:
    return any(part.startswith(".") for part in path.parts)


@lru_cache(maxsize=4096)
def _get_cached_hash(path: Path, size: int, mtime_ns: int, ctime_ns: int, inode: int) -> str:
    """Hash the file. A large file's hash is also cached on disk, for later processes."""
    if size < LARGE_FILE_BYTES or time.time() - mtime_ns / 1e9 < MTIME_RESOLUTION_SECONDS:
        return _hash_file(path)
    key = ascii((path.resolve(), size, mtime_ns, ctime_ns, inode))
    cache_path = get_cache_path(Settings.from_environment().feature_directory, key, ".id")
    with suppress(OSError, ValueError):
        digest = cache_path.read_text()
        if re.fullmatch("[0-9a-f]{32}", digest):
            return digest
    digest = _hash_file(path)
    with suppress(OSError), write_atomically(cache_path) as temporary_path:
        temporary_path.write_text(digest)
    return digest


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]
