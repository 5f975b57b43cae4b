"""What the commands do with files that exist. Analysis is replaced by a fixed Localization."""

import csv
import errno
import json
import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

from avdemo.batch.paths import OutputDirectories
from avdemo.batch.request import TaskRequest
from avdemo.cli import main
from avdemo.registry import get_task_by_function
from avdemo.results.manifest import read_manifests
from avdemo.results.writer import ResultWriter
from avdemo.tasks.localization.intermediate_maps import IntermediateMaps
from avdemo.tasks.localization.result import Localization
from avdemo.tasks.localization.sources import SourceSlots
from tests.media.patterns import make_flat_image
from tests.media.test_audio_tracks import write_tracks
from tests.media_factories import make_video, synthesize_tone
from tests.scenes import EXAMPLES

RELEASED_RESULTS = Path(__file__).with_name("released_results")  # as version 0.1.0 saved them


def build_localization(clip, prompt=None, **options):
    maps = np.zeros((1, 4, 4), np.float32)
    flow = np.zeros((1, 2, 2, 2), np.float16)
    intermediate_maps = IntermediateMaps(np.zeros(1), *np.zeros((4, 1, 2, 2), np.float16))
    sources = (SourceSlots.create_empty(1), maps.astype(np.uint8), intermediate_maps)
    return Localization(clip, "lvs", prompt, np.zeros(1), maps, np.zeros(1), flow, (), (), {}, *sources)


class CorrectedVideo:
    """A stub of Match and Sphere, which both save a corrected.mp4."""

    def __init__(self, task, clip):
        self.task = task
        self.clip = clip

    def describe(self):
        return "Corrected."

    def save(self, directory, overwrite):
        writer = ResultWriter(directory, self.task, self.clip, overwrite=overwrite)
        writer.add_bytes("corrected.mp4", self.task.encode())
        return writer.commit_files({})


def patch_task_function(monkeypatch, function_name, replacement):
    monkeypatch.setattr(get_task_by_function(function_name).function.replace(":", "."), replacement)


@pytest.fixture(autouse=True)
def video_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    patch_task_function(monkeypatch, "localize", build_localization)
    patch_task_function(monkeypatch, "check_match", lambda clip, **options: CorrectedVideo("matching", clip))
    patch_task_function(monkeypatch, "map_sphere", lambda clip, **options: CorrectedVideo("spatial", clip))
    (tmp_path / "clips").mkdir()
    return make_video(tmp_path / "clips" / "trip.mp4", [make_flat_image(90)] * 5, sound=synthesize_tone(0.2))


@pytest.fixture
def run_command(capsys):
    def run_and_read_output(*arguments):
        assert main(arguments) == 0
        return capsys.readouterr().out

    return run_and_read_output


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def read_statuses(path):
    with path.open(encoding="utf-8-sig") as file:
        return {row["name"]: row["status"] for row in csv.DictReader(file)}


def test_a_users_directory_with_the_clips_name_is_not_modified(tmp_path, video_path, run_command):
    (tmp_path / "clips" / "trip").mkdir()
    user_file = shutil.copy(video_path, tmp_path / "clips" / "trip" / "overlay.mp4")
    assert "Saved in clips/trip-2" in run_command("localize", "clips", "-o", "clips")
    assert user_file.read_bytes() == video_path.read_bytes()
    assert "2 done before." in run_command("localize", "clips", "-o", "clips")


def test_a_different_request_gets_a_numbered_directory(tmp_path, run_command):
    run_command("localize", "clips/trip.mp4")
    expected = read_tree(tmp_path / "results" / "trip")
    second_request = ("localize", "clips/trip.mp4", "--no-overlay", "--prompt", "a cat")
    assert "Saved in results/trip-2" in run_command(*second_request)
    assert read_tree(tmp_path / "results" / "trip") == expected
    assert not (tmp_path / "results" / "trip-2" / "overlay.mp4").exists()
    shutil.rmtree(tmp_path / "results" / "trip")
    assert "Already saved in results/trip-2" in run_command(*second_request)


def test_tasks_with_a_file_name_in_common_each_keep_their_file(tmp_path, run_command):
    run_command("sphere", "clips/trip.mp4")
    assert "Saved in results/trip-2" in run_command("match", "clips/trip.mp4")
    assert "Already saved in results/trip\n" in run_command("sphere", "clips/trip.mp4")
    assert "Already saved in results/trip-2" in run_command("match", "clips/trip.mp4")
    assert (tmp_path / "results" / "trip" / "corrected.mp4").read_text() == "spatial"


@pytest.mark.parametrize("name", ["overlay.mp4", "maps.npz", "result.json"])
def test_a_modified_result_is_redone_beside_it(tmp_path, run_command, name):
    run_command("localize", "clips/trip.mp4")
    path = tmp_path / "results" / "trip" / name
    path.write_bytes(path.read_bytes()[:20])
    assert "Saved in results/trip-2" in run_command("localize", "clips/trip.mp4")
    assert path.stat().st_size == 20


def test_a_missing_file_is_restored_in_its_directory(tmp_path, run_command):
    run_command("localize", "clips/trip.mp4")
    (tmp_path / "results" / "trip" / "maps.npz").unlink()
    assert "Saved in results/trip\n" in run_command("localize", "clips/trip.mp4")
    assert "Saved in results/trip\n" in run_command("localize", "clips/trip.mp4", "--again")


def test_the_audio_track_is_named_recorded_and_part_of_the_request(tmp_path, run_command):
    write_tracks(tmp_path / "tracks.mka", [synthesize_tone(0.2), synthesize_tone(0.2, 880)])
    command = ("localize", "clips/trip.mp4", "--no-overlay", "--audio", "tracks.mka", "--audio-track")
    assert "Audio track 1 of 2 was used. Saved in results/trip\n" in run_command(*command, "1")
    assert "Audio track 2 of 2 was used. Saved in results/trip-2" in run_command(*command, "2")
    summary = json.loads((tmp_path / "results" / "trip-2" / "result.json").read_text())
    assert summary["source"]["audio_track"] == 2


def test_each_request_keeps_its_summary_table(tmp_path, run_command):
    run_command("localize", "clips", "--prompt", "a dog")
    assert "results/localize-summary-2.csv" in run_command("localize", "clips", "--prompt", "a cat")
    assert "results/localize-summary.csv" in run_command("localize", "clips", "--prompt", "a dog")


def test_files_that_are_not_processed_are_listed_as_passed_over(tmp_path, video_path, run_command):
    (tmp_path / "clips" / "take.r3d").write_text("raw")
    (tmp_path / "clips" / ".DS_Store").touch()
    (tmp_path / "clips" / "linked").symlink_to(tmp_path)
    (tmp_path / "clips" / "out").mkdir()
    shutil.copy(video_path, tmp_path / "clips" / "out" / "mine.mp4")
    run_command("localize", "clips", "-o", "clips/out")
    run_command("localize", "clips", "-o", "clips/out")
    assert read_statuses(tmp_path / "clips" / "out" / "localize-summary.csv") == {
        "trip.mp4": "done before",
        "linked": "passed over",
        "out/mine.mp4": "passed over",
        "take.r3d": "passed over",
    }


def test_a_full_disk_is_named_and_stops_the_batch(tmp_path, video_path, monkeypatch, capsys):
    def fill_disk(*arguments, **options):
        raise RuntimeError("muxing failed") from OSError(errno.ENOSPC, "No space left on device")

    shutil.copy(video_path, video_path.with_stem("walk"))
    monkeypatch.setattr("avdemo.tasks.localization.export.write_video", fill_disk)
    assert main(["localize", "clips"]) == 1
    assert f"The disk is full while saving in {tmp_path / 'results' / 'trip'}" in capsys.readouterr().err
    statuses = read_statuses(tmp_path / "results" / "localize-summary.csv")
    assert statuses == {"trip.mp4": "failed", "walk.mp4": "not reached"}


def test_a_full_disk_stops_match_before_its_matrix(tmp_path, video_path, monkeypatch):
    shutil.copy(video_path, video_path.with_stem("walk"))
    monkeypatch.setattr(CorrectedVideo, "save", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
    match_clips = Mock()
    patch_task_function(monkeypatch, "match_clips", match_clips)
    assert main(["match", "clips"]) == 1
    match_clips.assert_not_called()


@pytest.mark.parametrize("command", ["localize", "match"])
def test_a_released_versions_result_stays_unmodified_and_readable(tmp_path, run_command, command):
    shutil.copytree(RELEASED_RESULTS, tmp_path / "results")
    directory = tmp_path / "results" / "dog-and-sheep"
    os.utime(directory / "result.json")  # as when it was saved, it is the newest file
    expected_files = read_tree(directory)
    flags = ["--no-overlay"] if command == "localize" else []
    output = run_command(command, str(EXAMPLES / "dog-and-sheep.mp4"), "--end", "0.2", "--again", *flags)
    assert "Saved in results/dog-and-sheep-2" in output
    assert read_tree(directory) == expected_files
    (manifest,) = read_manifests(directory)
    assert manifest.task == "localize"
    assert manifest.list_modified_names() == []


def test_a_released_versions_run_is_resumed_from_a_copy_of_its_checkpoint(tmp_path):
    settings = {"game": "pong", "reward": "she", "seed": 0, "frames": 2000}
    summary = {"format": 1, "avdemo": "0.1.0", "task": "curiosity", "files": [], "settings": settings}
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / "checkpoint.pt").write_text("state")
    (tmp_path / "run" / "result.json").write_text(json.dumps(summary))
    request = TaskRequest("explore", tmp_path / "run", run_options=settings | {"frames": 4000})
    checkpoint_path = OutputDirectories().allocate_directory(request).run_options["checkpoint"]
    assert checkpoint_path == tmp_path / "run-2" / "checkpoint.pt"
    assert checkpoint_path.read_text() == "state"


def test_an_emptied_subdirectory_is_not_done_before(tmp_path):
    def write_copies(directory):
        directory.mkdir()
        (directory / "a.mp4").write_text("copy")

    request = TaskRequest("cluster_clips", tmp_path / "clusters")
    writer = ResultWriter(request.output_directory, "clustering", [])
    writer.add_subdirectory("sorted", write_copies)
    writer.commit_files({"request": {"digest": request.compute_digest()}})
    assert OutputDirectories().find_saved_result(request)
    (request.output_directory / "sorted" / "a.mp4").unlink()
    assert not OutputDirectories().find_saved_result(request)


@pytest.mark.parametrize(
    ("frames", "edited_name", "expected_directory", "resumes"),
    [(4000, None, "run", True), (4000, "curves.png", "run-2", True), (1000, None, "run-2", False)],
)
def test_a_run_is_replaced_only_by_its_continuation(
    tmp_path, frames, edited_name, expected_directory, resumes
):
    settings = {"game": "pong", "reward": "she", "seed": 0, "frames": 2000}
    writer = ResultWriter(tmp_path / "run", "curiosity", [])
    writer.add_bytes("curves.png", b"curves")
    writer.commit_files({"settings": settings})
    (tmp_path / "run" / "checkpoint.pt").write_text("state")
    if edited_name:
        (tmp_path / "run" / edited_name).write_text("annotated")
    request = TaskRequest("explore", tmp_path / "run", run_options=settings | {"frames": frames})
    checkpoint = OutputDirectories().allocate_directory(request).run_options["checkpoint"]
    assert checkpoint == tmp_path / expected_directory / "checkpoint.pt"
    assert checkpoint.exists() == resumes
