import os
import shutil
import time

import pytest

from avdemo.errors import InputError
from avdemo.media import (
    compute_content_id,
    files,
    find_media,
    load,
)
from tests.media.patterns import (
    make_numbered_frames,
)
from tests.media_factories import make_video


@pytest.mark.parametrize("name", ["a.360", "a.insv", "a.MOD", "a.f4v", "a.qt", "a.apng", "a.aifc", "a.jxl"])
def test_find_media_lists_less_common_suffixes(tmp_path, name):
    (tmp_path / name).touch()
    assert find_media(tmp_path) == [tmp_path / name]


def test_ids_depend_only_on_the_content(video_path, tmp_path):
    copy_path = shutil.copy(video_path, tmp_path / "copy.mp4")
    assert load(copy_path).visual_id == load(copy_path).audio_id == load(video_path).visual_id
    make_video(copy_path, make_numbered_frames(5))
    assert load(copy_path).visual_id != load(video_path).visual_id


def test_find_media_lists_visible_media_in_order(tmp_path):
    root = tmp_path / ".library"
    for name in ("b.MP4", "a/c.heic", "a/._c.heic", ".git/d.png", "notes.txt", "e.mov/f.wav"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    assert find_media(root) == [root / "a/c.heic", root / "b.MP4", root / "e.mov/f.wav"]
    with pytest.raises(InputError, match="not a directory"):
        find_media(root / "b.MP4")


def test_a_large_file_is_hashed_once_and_again_after_any_change(tmp_path, monkeypatch):
    path = tmp_path / "clip"
    path.write_bytes(bytes(files.LARGE_FILE_BYTES))
    os.utime(path, (0, 0))
    original_id = compute_content_id(path)
    files._get_cached_hash.cache_clear()  # as in another process
    with monkeypatch.context() as patch:
        patch.delattr(files, "_hash_file")
        assert compute_content_id(path) == original_id
    time.sleep(0.02)  # longer than the resolution of ctime
    path.write_bytes(b"x" * files.LARGE_FILE_BYTES)
    os.utime(path, (0, 0))  # as tools that preserve mtime do
    assert compute_content_id(path) != original_id
