"""A size-limited cache of arrays on disk, which evicts the least recently used entries."""

import logging
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avdemo.core.filesystem import evict_files, get_cache_path, write_atomically

EVICTION_TARGET = 0.9  # of the size limit, so that the directory is not listed at every write


@dataclass
class FeatureCache:
    directory: Path
    max_bytes: int
    _free_bytes: int = 0  # that may be written before the directory is measured again

    def contains(self, key: str) -> bool:
        return self.get_path(key).exists()

    def get(self, key: str) -> dict[str, np.ndarray] | None:
        """Return the arrays of `key`, or None if they are absent or fail their checksum."""
        path = self.get_path(key)
        try:
            with path.open("rb") as file, np.load(file) as stored:
                arrays = dict(stored)
        except Exception:  # a damaged header raises almost any exception
            return None
        with suppress(OSError):  # the directory may be read-only
            os.utime(path)
        return arrays

    def put(self, key: str, arrays: dict[str, np.ndarray]) -> None:
        """Store the arrays atomically. A failed write is logged, since it costs only a recomputation."""
        path = self.get_path(key)
        try:
            with write_atomically(path) as temporary_path:
                np.savez(temporary_path, allow_pickle=False, **arrays)
            self._free_bytes -= path.stat().st_size
        except OSError as error:
            logging.getLogger(__name__).warning("Features were not cached: %s", error.strerror)
            return
        if self._free_bytes < 0:
            evict_files(self.directory, round(EVICTION_TARGET * self.max_bytes))
            self._free_bytes = round((1 - EVICTION_TARGET) * self.max_bytes)

    def get_path(self, key: str) -> Path:
        return get_cache_path(self.directory, key, ".npz")
