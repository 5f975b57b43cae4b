import os
import signal
import subprocess
import sys

import numpy as np
import pytest

from avdemo.features.cache import FeatureCache

ARRAYS = {"x": np.arange(25_000, dtype="f4")}  # 100 kB


def test_arrays_are_read_by_another_instance(tmp_path):
    FeatureCache(tmp_path, 10**6).put("a", ARRAYS)
    assert np.array_equal(FeatureCache(tmp_path, 10**6).get("a")["x"], ARRAYS["x"])
    assert FeatureCache(tmp_path, 10**6).get("b") is None


def test_size_is_bounded_and_recently_used_entries_are_kept(tmp_path):
    cache = FeatureCache(tmp_path, 10**6)
    cache.put("recent", ARRAYS)
    for index in range(40):
        for path in tmp_path.iterdir():  # a second passes
            os.utime(path, (0, path.stat().st_mtime - 1))
        assert cache.get("recent")
        cache.put(str(index), ARRAYS)
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 10**6
    assert cache.get("39")
    assert not cache.get("0")


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:5000], lambda b: b[:5000] + b"oops" + b[5004:], lambda b: b"text"]
)
def test_a_damaged_entry_is_a_miss(tmp_path, damage):
    cache = FeatureCache(tmp_path, 10**6)
    cache.put("a", ARRAYS)
    (path,) = tmp_path.iterdir()
    path.write_bytes(damage(path.read_bytes()))
    assert cache.get("a") is None


def test_single_corrupted_byte_never_raises_or_changes_values(tmp_path):
    cache = FeatureCache(tmp_path, 10**6)
    small = {"x": np.arange(9)}
    cache.put("a", small)
    (path,) = tmp_path.iterdir()
    content = path.read_bytes()
    for index in range(len(content)):
        path.write_bytes(content[:index] + bytes([content[index] ^ 0x41]) + content[index + 1 :])
        assert (actual := cache.get("a")) is None or np.array_equal(actual["x"], small["x"])


def test_kill_during_a_write_keeps_the_old_entry(tmp_path):
    FeatureCache(tmp_path, 10**6).put("a", ARRAYS)
    script = """
import os, pathlib, signal, sys, numpy as np
from avdemo.features.cache import FeatureCache
class KillOnConversion:
    def __array__(self, *args, **kwargs):
        os.kill(os.getpid(), signal.SIGKILL)
FeatureCache(pathlib.Path(sys.argv[1]), 10**6).put("a", {"x": np.zeros(9000), "y": KillOnConversion()})
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == -signal.SIGKILL
    assert len(list(tmp_path.iterdir())) == 2
    assert np.array_equal(FeatureCache(tmp_path, 10**6).get("a")["x"], ARRAYS["x"])


def test_unwritable_cache_logs_a_warning(tmp_path, caplog):
    (tmp_path / "file").touch()
    cache = FeatureCache(tmp_path / "file" / "cache", 10**6)
    cache.put("a", ARRAYS)
    assert cache.get("a") is None
    assert "not cached" in caplog.text
