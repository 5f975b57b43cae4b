"""Atomic writes, unused file names, and eviction of the files that avdemo wrote."""

import hashlib
import math
import os
import re
import time
import uuid
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count, takewhile
from pathlib import Path

from avdemo.errors import InputError

MIN_FILE_BYTES = 4096  # on disk, even for an empty file
EMPTY_DIRECTORY_TIMEOUT_SECONDS = 24 * 3600  # after which no job can still be about to fill it
OWNER_MARKER = ".avdemo-owned"  # a file that marks its directory's whole tree as written by avdemo
# The names that `get_cache_path` and `write_atomically` generate.
OWNED_FILE_NAME = re.compile(r"(avdemo-[0-9a-f]{32}|\.[0-9a-f]{8}-[0-9a-f]{32}\.partial)([-.][\w.-]+)?")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` only if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f"{_get_temporary_prefix(path)}{uuid.uuid4().hex}.partial{path.suffix}")
    try:
        yield temporary_path
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _get_temporary_prefix(path: Path) -> str:
    return f".{zlib.crc32(os.fsencode(path.name)):08x}-"


def find_unused_path(path: Path) -> Path:
    """Return the first of `path`, NAME-2, NAME-3 and so on that does not exist."""
    return next(candidate for candidate in iter_numbered_files(path) if not os.path.lexists(candidate))


def iter_numbered_files(path: Path) -> Iterator[Path]:
    """Yield `path`, and then without end NAME-2.SUFFIX, NAME-3.SUFFIX and so on."""
    return chain([path], (path.with_stem(f"{path.stem}-{number}") for number in count(2)))


def get_relative_names(paths: Sequence[Path]) -> list[str]:
    """Each path relative to the deepest directory that contains them all, with forward slashes."""
    absolute_paths = [path.absolute() for path in paths]
    levels = zip(*(path.parent.parts for path in absolute_paths), strict=False)
    shared_depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return [Path(*path.parts[shared_depth:]).as_posix() for path in absolute_paths]


def check_output_directory(parameter_name: str, directory: Path) -> None:
    """Raise InputError, naming `parameter_name`, unless `directory` is or can become a writable directory."""
    absolute_path = directory.absolute()
    existing_path = next(path for path in (absolute_path, *absolute_path.parents) if os.path.lexists(path))
    value_text = f"got {str(directory)!r}: {existing_path}"
    if not existing_path.is_dir():
        raise InputError(f"{parameter_name} must be a directory, {value_text} is not one.")
    if not os.access(existing_path, os.W_OK | os.X_OK):
        raise InputError(f"{parameter_name} must be writable, {value_text} is read-only.")


def get_cache_path(directory: Path, key: str, suffix: str) -> Path:
    """The path of the cache entry for `key`, under a name that `evict_files` recognizes as avdemo's."""
    digest = hashlib.sha256(key.encode(errors="backslashreplace")).hexdigest()[:32]
    return directory / f"avdemo-{digest}{suffix}"


def create_owned_directory(parent: Path) -> Path:
    """Create a uniquely named directory in which `evict_files` may delete every file, at any depth."""
    directory = parent / uuid.uuid4().hex
    directory.mkdir(parents=True)
    (directory / OWNER_MARKER).touch()
    return directory


def evict_files(directory: Path, max_bytes: int, max_age: float = math.inf) -> None:
    """Delete avdemo's oldest files under `directory` until the rest fit `max_bytes` and `max_age` seconds.

    A file is avdemo's if `get_cache_path` or `write_atomically` named it, or if it lies in a directory made
    by `create_owned_directory`. No other file is counted or deleted, and symbolic links are not followed.
    """
    entries = []
    for path in _list_owned_files(directory, _is_owned_directory(directory)):
        with suppress(OSError):  # another process may be evicting too
            file_status = path.lstat()
            entries.append((file_status.st_mtime, max(file_status.st_size, MIN_FILE_BYTES), path))
    used_bytes = sum(size for _, size, _ in entries)
    expiry_time = time.time() - max_age
    for modified_time, size, path in sorted(entries):
        if used_bytes <= max_bytes and modified_time >= expiry_time:
            break
        with suppress(OSError):
            path.unlink()
            used_bytes -= size
            if path.parent != directory and _is_owned_directory(path.parent):
                path.parent.rmdir()  # succeeds only if it is empty


def _is_owned_directory(directory: Path) -> bool:
    return any((ancestor / OWNER_MARKER).is_file() for ancestor in (directory, *directory.parents))


def _list_owned_files(directory: Path, is_owned: bool) -> list[Path]:
    """List avdemo's files under `directory`, and remove its subdirectories that have long been empty."""
    paths = []
    with suppress(OSError):
        for entry in list(os.scandir(directory)):
            path = Path(entry.path)
            if entry.is_dir(follow_symlinks=False):
                is_child_owned = is_owned or (path / OWNER_MARKER).is_file()
                paths += _list_owned_files(path, is_child_owned)
                if is_child_owned:
                    _remove_if_abandoned(path)
            elif entry.is_symlink() or entry.name == OWNER_MARKER:
                continue
            elif is_owned or OWNED_FILE_NAME.fullmatch(entry.name):
                paths.append(path)
    return paths


def _remove_if_abandoned(directory: Path) -> None:
    with suppress(OSError):
        is_old = directory.stat().st_mtime < time.time() - EMPTY_DIRECTORY_TIMEOUT_SECONDS
        if is_old and all(path.name == OWNER_MARKER for path in directory.iterdir()):
            (directory / OWNER_MARKER).unlink(missing_ok=True)
            directory.rmdir()
