"""A storage quota for each network address, so that one client cannot fill the storage that all share."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from avdemo.core.filesystem import MIN_FILE_BYTES


class UploadQuota:
    """Deletes an address's oldest uploads beyond `max_bytes`. Only the server's event loop calls it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._file_sizes_by_address: dict[str, dict[Path, int]] = {}  # each in upload order

    def record_uploads(self, address: str, paths: Sequence[Path]) -> None:
        """Charge the files of one request to `address`. They are kept even if they exceed the quota."""
        file_sizes = self._file_sizes_by_address.pop(address, {})
        for path in paths:
            file_sizes.pop(path, None)
            with suppress(OSError):  # the periodic eviction runs in another thread
                file_sizes[path] = max(path.stat().st_size, MIN_FILE_BYTES)
        self._remove_expired_addresses()
        used_bytes = sum(file_sizes.values())
        while used_bytes > self._max_bytes:
            oldest_path = next(iter(file_sizes))
            if oldest_path in paths:
                break
            used_bytes -= file_sizes.pop(oldest_path)
            # Gradio stores equal files with equal names at one path, whoever sent them.
            if not any(oldest_path in other_sizes for other_sizes in self._file_sizes_by_address.values()):
                oldest_path.unlink(missing_ok=True)
        if file_sizes:
            self._file_sizes_by_address[address] = file_sizes

    def _remove_expired_addresses(self) -> None:
        """Files are evicted oldest first, so an address whose newest file is gone has none left."""
        self._file_sizes_by_address = {
            address: file_sizes
            for address, file_sizes in self._file_sizes_by_address.items()
            if next(reversed(file_sizes)).exists()
        }
