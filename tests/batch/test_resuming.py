"""Commands on directories: which files are processed, and which are done before."""

import csv
import errno
import json
import os
import shutil

import pytest

from avdemo.batch.paths import OutputDirectories, get_base_directory, scan_inputs
from avdemo.batch.request import TaskRequest
from avdemo.cli import main
from avdemo.tasks.localization.result import Localization

VIDEO_NAMES = ("'=1+1.mp4", "a/clip.mp4", "b/clip.mp4")  # as the summary CSV has them
ALL_DONE = dict.fromkeys(VIDEO_NAMES, "done")
ALL_DONE_BEFORE = dict.fromkeys(VIDEO_NAMES, "done before")


@pytest.fixture
def run_localize(runtime):
    def run_command(input_directory, output_directory, *flags):
        """Return the exit status, and each file's status in the newest summary."""
        exit_status = main(["localize", str(input_directory), "-o", str(output_directory), *flags], runtime)
        summary_paths = output_directory.glob("localize-summary*.csv")
        with max(summary_paths, key=lambda path: path.stat().st_mtime_ns).open(encoding="utf-8-sig") as file:
            return exit_status, {row["name"]: row["status"] for row in csv.DictReader(file)}

    return run_command


@pytest.fixture
def video_directory(clip_directory, tmp_path):
    """Only the three videos. The audio file is beside the directory."""
    (clip_directory / "broken.mp4").unlink()
    (clip_directory / "bark.wav").rename(tmp_path / "bark.wav")
    return clip_directory


def name_statuses(*statuses):
    return dict(zip(VIDEO_NAMES, statuses, strict=True))


@pytest.mark.parametrize("output_name", ["../out", "out", "."])
def test_a_directory_is_processed_once_and_its_results_are_not_inputs(
    clip_directory, run_localize, output_name, capsys
):
    output_directory = clip_directory / output_name
    other_statuses = {"bark.wav": "passed over", "broken.mp4": "failed"}
    assert run_localize(clip_directory, output_directory) == (1, ALL_DONE | other_statuses)
    output = capsys.readouterr()
    assert "broken.mp4 is damaged" in output.err
    assert "3 done, 1 passed over, 1 failed." in output.out
    assert "| a/clip.mp4 | done " in output.out
    summary = json.loads((output_directory / "b" / "clip" / "result.json").read_text())
    assert summary["heard"][0]["label"] == "sheep or goat"

    modification_times = {path: path.stat().st_mtime_ns for path in output_directory.rglob("overlay.mp4")}
    assert run_localize(clip_directory, output_directory) == (1, ALL_DONE_BEFORE | other_statuses)
    (clip_directory / "broken.mp4").unlink()
    exit_status, _ = run_localize(clip_directory, output_directory)
    assert exit_status == 0
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times


def test_a_changed_input_or_an_incomplete_result_is_recomputed(video_directory, run_localize, runtime):
    output_directory = video_directory.with_name("out")
    run_localize(video_directory, output_directory, "--no-overlay")
    (output_directory / "a" / "clip" / "maps.npz").unlink()
    shutil.copy(video_directory / "a" / "clip.mp4", video_directory / "b" / "clip.mp4")
    other_task_arguments = ["events", str(video_directory / "=1+1.mp4"), "-o", str(output_directory)]
    assert main(other_task_arguments, runtime) == 0
    expected_statuses = name_statuses("done before", "done", "done")
    assert run_localize(video_directory, output_directory, "--no-overlay") == (0, expected_statuses)
    assert (output_directory / "b" / "clip-2").exists()  # the replaced file's result is kept


def test_changed_options_or_a_changed_audio_file_are_recomputed(video_directory, run_localize, tmp_path):
    audio_path = tmp_path / "bark.wav"
    audio_flags = ["--audio", str(audio_path)]
    for flags in [[], ["--again"], ["--threshold", "0.4"], audio_flags]:
        assert run_localize(video_directory, tmp_path / "out", "--no-overlay", *flags) == (0, ALL_DONE)
    shutil.copy(video_directory / "=1+1.mp4", audio_path)
    assert run_localize(video_directory, tmp_path / "out", "--no-overlay", *audio_flags) == (0, ALL_DONE)


@pytest.mark.parametrize(
    ("error", "expected_exit_status", "expected_statuses"),
    [
        (KeyError("an internal error"), 1, ("done", "failed", "done")),
        (OSError(errno.ENOSPC, "No space"), 1, ("done", "failed", "not reached")),
        (KeyboardInterrupt(), 130, ("done", "not reached", "not reached")),
    ],
)
def test_a_failed_save_is_reported_and_is_not_done_before(
    video_directory, run_localize, tmp_path, monkeypatch, error, expected_exit_status, expected_statuses
):
    arguments = (video_directory, tmp_path / "out", "--no-overlay")
    run_localize(*arguments)
    original_save = Localization.save

    def save_or_raise(self, directory, **options):
        if directory.parent.name == "a":
            raise error
        return original_save(self, directory, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Localization, "save", save_or_raise)
        outcome = run_localize(*arguments, "--threshold", "0.4")
    assert outcome == (expected_exit_status, name_statuses(*expected_statuses))
    _, statuses = run_localize(*arguments, "--threshold", "0.4")
    assert statuses["a/clip.mp4"] == "done"
    assert run_localize(*arguments) == (0, ALL_DONE_BEFORE)


def test_a_directory_without_media_fails(tmp_path, capsys):
    assert main(["events", str(tmp_path)]) == 1
    assert "No videos" in capsys.readouterr().err


def test_a_directory_whose_files_are_all_passed_over_fails(clip_directory, run_localize, tmp_path):
    (tmp_path / "audio").mkdir()
    shutil.move(clip_directory / "bark.wav", tmp_path / "audio")
    assert run_localize(tmp_path / "audio", tmp_path / "out") == (1, {"bark.wav": "passed over"})


def test_a_file_name_that_is_not_unicode_is_processed(clip_directory, run_localize, tmp_path):
    (clip_directory / "a" / "clip.mp4").rename(clip_directory / "a" / os.fsdecode(b"caf\xe9.mp4"))
    assert run_localize(clip_directory / "a", tmp_path / "out", "--no-overlay") == (0, {"caf?.mp4": "done"})


def test_thousands_of_files_with_colliding_names_get_distinct_directories(tmp_path):
    file_names = ("clip.mp4", "CLIP.mov", "clip-2.mp4")
    paths = [tmp_path / str(index) / file_names[index % 3] for index in range(3000)]
    requests = [
        TaskRequest("localize", get_base_directory(file, tmp_path / "out"), (file.path,))
        for file in scan_inputs(paths).files
    ]
    allocated_requests = map(OutputDirectories().allocate_directory, requests)
    assert len({str(request.output_directory).casefold() for request in allocated_requests}) == 3000


def test_a_directory_within_a_result_can_be_an_input(tmp_path):
    copies_directory = tmp_path / "clusters" / "sorted"
    copies_directory.mkdir(parents=True)
    (copies_directory / "a.mp4").touch()
    summary = {"format": 1, "avdemo": "0.1.0", "task": "clustering", "files": ["sorted"]}
    (tmp_path / "clusters" / "result.json").write_text(json.dumps(summary))
    files = scan_inputs([copies_directory], tmp_path).files
    assert [file.path for file in files] == [copies_directory / "a.mp4"]
