import errno
import json
import os

import pytest

from avdemo import InputError
from avdemo.errors import OutputConflictError
from avdemo.media import load
from avdemo.results.manifest import read_manifests
from avdemo.results.writer import STAGING_DIRECTORY_NAME, ResultWriter
from tests.media_factories import make_audio, synthesize_tone


def save_result(directory, files, task="moments", query="dog", source=(), overwrite=False):
    writer = ResultWriter(directory, task, source or [], overwrite=overwrite)
    for name, text in files.items():
        writer.add_bytes(name, text.encode())
    return writer.commit_files({"settings": {"query": query}})


def read_tree(directory):
    return {path.name: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def write_result_without_hashes(directory):
    (directory / "reel.mp4").write_text("old reel")
    summary = {"format": 1, "avdemo": "0.1.0", "task": "moments", "sources": [], "files": ["reel.mp4"]}
    (directory / "result.json").write_text(json.dumps(summary))


def test_a_save_leaves_exactly_the_returned_files(tmp_path):
    assert sorted(save_result(tmp_path, {"reel.mp4": "a"})) == sorted(tmp_path.iterdir())
    assert read_manifests(tmp_path)[0].is_complete()


def test_the_same_result_can_be_saved_again_with_more_files(tmp_path):
    save_result(tmp_path, {"moments.csv": "a"})
    save_result(tmp_path, {"moments.csv": "a", "reel.mp4": "b"})
    assert read_tree(tmp_path).keys() == {"moments.csv", "reel.mp4", "result.json"}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("reel.mp4", "my video"),
        ("result.json", '{"task": "moments", "files": ["reel.mp4"]}'),
        ("result.json", '{"avdemo": "0.1.0", "format": 1, "task": "moments", "files": ["../notes.txt"]}'),
        ("result.json", "[1, 2]"),
        ("result.json", '{"format": 1, "avde'),
    ],
)
def test_an_unowned_file_is_never_replaced(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(OutputConflictError, match=f"{name} exists"):
        save_result(tmp_path, {"moments.csv": "a", "reel.mp4": "b"}, overwrite=True)
    assert read_tree(tmp_path) == {name: content.encode()}


def test_a_dangling_link_is_never_replaced(tmp_path):
    (tmp_path / "reel.mp4").symlink_to(tmp_path / "unmounted" / "reel.mp4")
    with pytest.raises(OutputConflictError):
        save_result(tmp_path, {"reel.mp4": "a"})


@pytest.mark.parametrize(("files", "query"), [({"reel.mp4": "b"}, "cat"), ({}, "dog")])
def test_a_different_result_is_rejected_by_default(tmp_path, files, query):
    save_result(tmp_path, {"reel.mp4": "a"})
    expected = read_tree(tmp_path)
    with pytest.raises(OutputConflictError, match="overwrite=True"):
        save_result(tmp_path, files, query=query)
    assert read_tree(tmp_path) == expected


def test_overwriting_removes_stale_files_and_keeps_user_files(tmp_path):
    save_result(tmp_path, {"reel.mp4": "a", "moments.csv": "a"})
    (tmp_path / "notes.txt").write_text("user content")
    save_result(tmp_path, {"moments.csv": "b"}, query="cat", overwrite=True)
    assert read_tree(tmp_path).keys() == {"moments.csv", "notes.txt", "result.json"}


@pytest.mark.parametrize("name", ["reel.mp4", "moments.csv", "result.json"])
def test_an_edited_file_is_neither_replaced_nor_deleted(tmp_path, name):
    save_result(tmp_path, {"reel.mp4": "dog", "moments.csv": "dog"})
    (tmp_path / name).write_text((tmp_path / name).read_text().replace("dog", "pug"))
    expected = read_tree(tmp_path)
    with pytest.raises(OutputConflictError, match=f"{name} has been modified"):
        save_result(tmp_path, {"moments.csv": "b"}, overwrite=True)
    assert read_tree(tmp_path) == expected
    assert not read_manifests(tmp_path)[0].is_complete()


def test_a_file_of_another_task_is_never_replaced(tmp_path):
    save_result(tmp_path, {"corrected.mp4": "rotated"}, task="spatial")
    with pytest.raises(OutputConflictError, match="belongs to a saved spatial result"):
        save_result(tmp_path, {"corrected.mp4": "shifted"}, task="matching", overwrite=True)


def test_tasks_share_a_directory_and_the_last_has_result_json(tmp_path):
    for task in ("moments", "events", "moments"):
        save_result(tmp_path, {f"{task}.csv": "a"}, task=task)
    names = {manifest.path.name: manifest.task for manifest in read_manifests(tmp_path)}
    assert names == {"result.json": "moments", "result-events.json": "events"}


def test_an_unowned_file_is_not_replaced_by_a_renamed_summary(tmp_path):
    save_result(tmp_path, {"moments.csv": "a"})
    (tmp_path / "result-moments.json").write_text("user content")
    with pytest.raises(OutputConflictError, match=r"result-moments\.json"):
        save_result(tmp_path, {"events.csv": "a"}, task="events")


def test_the_input_is_never_replaced(tmp_path):
    clip = load(make_audio(tmp_path / "foley.wav", synthesize_tone(1)))
    with pytest.raises(OutputConflictError, match="input"):
        save_result(tmp_path, {"foley.wav": "a"}, source=clip, overwrite=True)


def test_a_result_without_hashes_is_kept_intact_beside_a_result_of_another_task(tmp_path):
    write_result_without_hashes(tmp_path)
    expected = read_tree(tmp_path)
    with pytest.raises(OutputConflictError):
        save_result(tmp_path, {"reel.mp4": "a"})
    save_result(tmp_path, {"events.csv": "a"}, task="events")
    assert read_tree(tmp_path)["result-moments.json"] == expected["result.json"]
    assert read_tree(tmp_path)["reel.mp4"] == expected["reel.mp4"]


def test_a_file_newer_than_a_summary_without_hashes_counts_as_modified(tmp_path):
    write_result_without_hashes(tmp_path)
    os.utime(tmp_path / "result.json", (0, 0))
    with pytest.raises(OutputConflictError, match="modified"):
        save_result(tmp_path, {"reel.mp4": "a"}, overwrite=True)


def test_a_failed_write_leaves_the_previous_result_intact(tmp_path):
    save_result(tmp_path, {"moments.csv": "a"})
    expected = read_tree(tmp_path)

    def fill_disk(path):
        raise OSError(errno.ENOSPC, "No space left on device")

    writer = ResultWriter(tmp_path, "moments", [], overwrite=True)
    writer.add_bytes("moments.csv", b"b")
    writer.add_file("reel.mp4", fill_disk)
    with pytest.raises(OSError, match="No space"):
        writer.commit_files({})
    assert read_tree(tmp_path) == expected


def test_a_file_that_appears_during_the_save_is_kept(tmp_path):
    writer = ResultWriter(tmp_path, "moments", [])
    writer.add_file("reel.mp4", lambda path: (tmp_path / "reel.mp4").write_text("user content"))
    with pytest.raises(OutputConflictError):
        writer.commit_files({})
    assert read_tree(tmp_path) == {"reel.mp4": b"user content"}


def test_files_of_a_killed_save_are_removed_by_the_next_save(tmp_path):
    (tmp_path / STAGING_DIRECTORY_NAME).mkdir()
    (tmp_path / STAGING_DIRECTORY_NAME / "reel.mp4").write_text("half")
    save_result(tmp_path, {"moments.csv": "a"})
    assert read_tree(tmp_path).keys() == {"moments.csv", "result.json"}


def test_a_file_is_rejected_as_the_directory(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=r"folder must be a directory, got .*notes\.txt"):
        save_result(tmp_path / "notes.txt" / "out", {})
