"""The writable feature cache, above the read-only features that `avdemo deploy` uploads with the examples."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from shutil import copyfile
from typing import NamedTuple

from avdemo.features.base import Arrays
from avdemo.features.cache import FeatureCache
from avdemo.settings import Settings


class CacheKey(NamedTuple):
    exact: str
    portable: str  # without the encoders' precision, which differs between the uploader and the server

    def append_identity(self, identity: object) -> "CacheKey":
        return CacheKey(*(f"{key} {identity!a}" for key in self))


class LayeredCache:
    def __init__(self, settings: Settings) -> None:
        self.writable = FeatureCache(settings.feature_directory, settings.feature_cache_bytes)
        self._precomputed = FeatureCache(settings.precomputed_directory, 0)
        self._recorded_keys: set[CacheKey] | None = None

    def contains(self, key: CacheKey) -> bool:
        return self.writable.contains(key.exact) or self._precomputed.contains(key.portable)

    def get(self, key: CacheKey) -> Arrays | None:
        arrays = self.writable.get(key.exact)
        if arrays is None:
            return self._precomputed.get(key.portable)
        self._record_key(key)
        return arrays

    def put(self, key: CacheKey, arrays: Arrays) -> None:
        self._record_key(key)
        self.writable.put(key.exact, arrays)

    @contextmanager
    def record_keys(self) -> Iterator[set[CacheKey]]:
        """Yield a set that collects the key of each writable entry that the block reads or writes."""
        self._recorded_keys = set()
        try:
            yield self._recorded_keys
        finally:
            self._recorded_keys = None

    def copy_as_precomputed(self, keys: Iterable[CacheKey], output_directory: Path) -> None:
        """Fill `output_directory` for use as `Settings.precomputed_directory`."""
        destination = FeatureCache(output_directory, 0)
        for key in keys:
            copyfile(self.writable.get_path(key.exact), destination.get_path(key.portable))

    def _record_key(self, key: CacheKey) -> None:
        if self._recorded_keys is not None:
            self._recorded_keys.add(key)
