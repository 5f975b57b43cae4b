"""A directory for one process's files, so that servers that share a cache do not affect each other."""

import atexit
import shutil
import time
from contextlib import suppress
from pathlib import Path
from threading import Lock

from filelock import BaseFileLock, FileLock

from avdemo.core.filesystem import OWNER_MARKER, create_owned_directory

STARTUP_GRACE_SECONDS = 60  # a younger directory may not have been locked yet

_directories_by_parent: dict[Path, Path] = {}
_creation_lock = Lock()


def get_process_directory(parent: Path) -> Path:
    """Return this process's directory under `parent`. It is locked while the process runs, then deleted."""
    with _creation_lock:
        if parent not in _directories_by_parent:
            directory = create_owned_directory(parent)
            lock = _create_lock(directory)
            lock.acquire()
            atexit.register(_remove_directory, directory, lock)
            _directories_by_parent[parent] = directory
        directory = _directories_by_parent[parent]
    marker = directory / OWNER_MARKER
    if not marker.exists():  # the user may delete the cache at any time
        directory.mkdir(parents=True, exist_ok=True)
        marker.touch()
    return directory


def remove_orphaned_directories(parent: Path) -> None:
    """Delete the directories under `parent` whose process was killed before it could delete them."""
    for marker in parent.glob(f"*/{OWNER_MARKER}"):
        directory = marker.parent
        lock = _create_lock(directory)
        with suppress(OSError):  # includes the lock's Timeout, raised while the owner is running
            is_old = marker.stat().st_mtime < time.time() - STARTUP_GRACE_SECONDS
            if is_old and Path(lock.lock_file).exists():
                lock.acquire(blocking=False)
                _remove_directory(directory, lock)


def _create_lock(directory: Path) -> BaseFileLock:
    return FileLock(directory.with_suffix(".lock"), thread_local=False)


def _remove_directory(directory: Path, lock: BaseFileLock) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    lock.release()
    Path(lock.lock_file).unlink(missing_ok=True)
