import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from avdemo.core.filesystem import OWNER_MARKER
from avdemo.ui import session_files
from avdemo.ui.limits import LOCAL_LIMITS, SPACE_LIMITS

OTHER_SERVER_SCRIPT = """
import sys
from pathlib import Path
from avdemo.ui.process_directory import get_process_directory
upload = get_process_directory(Path(sys.argv[1])) / "upload.mp4"
upload.touch()
print(upload, flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def full_cache(tmp_path, monkeypatch):
    """An empty cache whose limits evict every file that may be evicted."""
    monkeypatch.setenv("AVDEMO_CACHE", str(tmp_path))
    monkeypatch.setattr(
        session_files, "LIMITS", replace(LOCAL_LIMITS, session_storage_bytes=0, output_storage_bytes=0)
    )


@pytest.fixture
def other_server(tmp_path):
    """Another process on the same cache, and its upload."""
    command = [sys.executable, "-c", OTHER_SERVER_SCRIPT, tmp_path / "sessions"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        upload = Path(process.stdout.readline().strip())
        os.utime(upload.parent / OWNER_MARKER, (0, 0))
        yield process, upload


def create_old_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("content")
    os.utime(path, (0, 0))
    return path


@pytest.mark.parametrize("limits", [LOCAL_LIMITS, SPACE_LIMITS])
def test_eviction_deletes_uploads_but_not_the_users_files(tmp_path, monkeypatch, limits):
    monkeypatch.setattr(
        session_files, "LIMITS", replace(limits, session_storage_bytes=0, output_storage_bytes=0)
    )
    names = ["sessions/a.txt", "sessions/outputs/b.mp4", "sessions/outputs.lock", f"previews/{'0' * 32}.mp4"]
    user_files = [create_old_file(tmp_path / name) for name in names]
    upload = create_old_file(session_files.get_session_directory() / "hash" / "upload.mp4")
    session_files.create_output_directory()
    session_files.get_or_write_preview("content", ".mp4", create_old_file)
    session_files.evict_expired_files()
    assert not upload.exists()
    assert [path for path in user_files if not path.exists()] == []


def test_a_local_server_evicts_old_previews():
    first_preview = session_files.get_or_write_preview("first", ".mp4", create_old_file)
    session_files.get_or_write_preview("second", ".mp4", create_old_file)
    assert not first_preview.exists()


def test_a_space_reuses_warmed_previews_and_evicts_only_its_own(monkeypatch):
    warmed_preview = session_files.get_or_write_preview("warmed", ".mp4", create_old_file)
    os.utime(warmed_preview, (0, 0))
    monkeypatch.setattr(
        session_files, "LIMITS", replace(SPACE_LIMITS, session_storage_bytes=0, output_storage_bytes=0)
    )
    space_preview = session_files.get_or_write_preview("uploaded", ".mp4", create_old_file)
    session_files.evict_expired_files()
    assert not space_preview.exists()
    assert session_files.get_or_write_preview("warmed", ".mp4", pytest.fail) == warmed_preview


def test_eviction_leaves_a_running_servers_upload(other_server):
    _, upload = other_server
    session_files.evict_expired_files()
    assert upload.exists()


def test_an_exiting_server_deletes_only_its_own_directory(other_server):
    process, other_upload = other_server
    local_upload = create_old_file(session_files.get_session_directory() / "upload.mp4")
    process.stdin.close()
    process.wait()
    assert not other_upload.parent.exists()
    assert local_upload.exists()


def test_a_killed_servers_directory_is_deleted_by_the_next(other_server):
    process, upload = other_server
    process.kill()
    process.wait()
    session_files.evict_expired_files()
    assert list(upload.parent.parent.glob(f"{upload.parent.name}*")) == []
