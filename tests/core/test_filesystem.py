import os
import time

from avdemo.core.filesystem import create_owned_directory, evict_files, get_cache_path


def write_file_with_age(path, age_seconds, size=10_000):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(bytes(size))
    os.utime(path, (time.time() - age_seconds,) * 2)
    return path


def test_eviction_deletes_expired_files_and_then_the_oldest(tmp_path):
    owned_directory = create_owned_directory(tmp_path)
    expired_path, _, newest_path = (
        write_file_with_age(owned_directory / str(age_seconds) / "clip", age_seconds)
        for age_seconds in (900, 50, 5)
    )
    evict_files(tmp_path, 10**6, max_age=600)
    assert not expired_path.parent.exists()
    assert len(list(tmp_path.rglob("clip"))) == 2
    evict_files(tmp_path, 15_000)
    assert list(tmp_path.rglob("clip")) == [newest_path]


def test_eviction_counts_a_block_for_an_empty_file(tmp_path):
    for index in range(20):
        write_file_with_age(get_cache_path(tmp_path, str(index), ".id"), 1, size=0)
    evict_files(tmp_path, 15_000)
    assert len(list(tmp_path.iterdir())) == 3


def test_eviction_keeps_every_file_that_avdemo_did_not_write(tmp_path):
    names = ["notes.txt", f"{'a' * 32}.npz", "avdemo-notes.npz", "trip/clip.mp4"]
    user_files = [write_file_with_age(tmp_path / name, 10**7) for name in names]
    (tmp_path / "empty").mkdir()
    os.utime(tmp_path / "empty", (0, 0))
    expected = set(tmp_path.rglob("*"))
    write_file_with_age(get_cache_path(tmp_path, "key", "-track.mp4"), 10)
    evict_files(tmp_path, 0, max_age=1)
    assert set(tmp_path.rglob("*")) == expected
    assert all(path.stat().st_size == 10_000 for path in user_files)


def test_eviction_does_not_follow_links_out_of_an_owned_directory(tmp_path):
    user_file = write_file_with_age(tmp_path / "videos" / "clip.mp4", 10**7)
    (create_owned_directory(tmp_path / "cache") / "link").symlink_to(user_file.parent)
    evict_files(tmp_path / "cache", 0)
    assert user_file.exists()


def test_eviction_removes_an_owned_directory_that_has_long_been_empty(tmp_path):
    abandoned_directory = create_owned_directory(tmp_path)
    recent_directory = create_owned_directory(tmp_path)
    os.utime(abandoned_directory, (0, 0))
    evict_files(tmp_path, 0)
    assert list(tmp_path.iterdir()) == [recent_directory]
