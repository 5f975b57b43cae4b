"""The task commands and their hooks, on the fake encoders."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import avdemo
from avdemo.cli import main
from tests.concept_clips import write_concept_video


@pytest.fixture(autouse=True)
def change_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read_summary(directory):
    return json.loads(Path(directory, "result.json").read_text())


def test_the_command_saves_what_the_library_returns(runtime, capsys):
    path = write_concept_video(Path("animals.mp4"), "dog", "sheep")
    assert main(["localize", "animals.mp4", "--start", "0:01", "--end", "2"], runtime) == 0
    result = avdemo.localize(avdemo.load(path, None, 1, 2), runtime=runtime)
    assert capsys.readouterr().out == f"animals.mp4: {result.describe()} Saved in results/animals\n"
    np.testing.assert_allclose(np.load("results/animals/maps.npz")["maps"], result.maps, atol=1e-3)
    default_style = avdemo.Look()
    assert read_summary("results/animals")["settings"] == {
        "prompt": None,
        "narrow": False,
        "synchrony": True,
        "layers": list(default_style.layers),
        "opacity": default_style.opacity,
        "threshold": default_style.threshold,
        "source": None,
        "intermediate_map": None,
    }


def test_an_unreadable_file_fails_the_process_without_importing_torch():
    Path("empty.mp4").touch()
    command = [sys.executable, "-X", "importtime", "-m", "avdemo", "localize", "empty.mp4"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert "avdemo: empty.mp4 is empty" in process.stderr
    assert "| torch" not in process.stderr


def test_files_of_the_same_name_never_overwrite_each_other(runtime):
    paths = [write_concept_video(Path(animal, "講義 50% #2.MP4"), animal) for animal in ("dog", "sheep")]
    for arguments in [paths[:1], paths[1:], paths[::-1]]:
        assert main(["localize", *map(str, arguments), "--no-overlay"], runtime) == 0
    labels = {path.name: read_summary(path)["heard"][0]["label"] for path in Path("results").glob("*/")}
    assert labels == {"講義 50% #2": "dog", "講義 50% #2-2": "sheep or goat"}


def test_moments_are_ranked_across_files_despite_a_missing_one(runtime, capsys):
    concepts_by_name = {"one.mp4": ("horse", "dog"), "two.mp4": ("piano",), "three.mp4": ("dog", "piano")}
    for name, concepts in concepts_by_name.items():
        write_concept_video(Path(name), *concepts, seconds=4)
    assert main(["moments", *concepts_by_name, "missing.mp4", "-q", "a dog", "--no-reel"], runtime) == 1
    output = capsys.readouterr()
    assert "two.mp4: No match" in output.out
    assert "| Rank | File" in output.out
    assert "missing.mp4" in output.err
    with Path("results/ranking.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert {row["file"] for row in rows} == {"one.mp4", "three.mp4"}
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    result = avdemo.find_moments(avdemo.load("one.mp4"), "a dog", runtime=runtime)
    assert read_summary("results/one")["moments"] == [moment.to_summary() for moment in result.moments]


def test_an_empty_query_is_reported_once_for_all_files(runtime, capsys):
    assert main(["moments", "one.mp4", "two.mp4", "-q", " "], runtime) == 1
    assert capsys.readouterr().err.count("The query is empty") == 1


def test_events_lists_the_chapters_of_a_single_video_only(runtime, capsys):
    write_concept_video(Path("clips/animals.mp4"), "dog", "sheep", seconds=4)
    assert main(["events", "clips/animals.mp4"], runtime) == 0
    assert "    2  0:04.0 to 0:08.0  A " in capsys.readouterr().out
    assert main(["events", "clips"], runtime) == 0
    assert "    2  0:04.0" not in capsys.readouterr().out


def test_match_also_compares_several_clips_and_matrix_reuses_that_result(runtime, capsys):
    for animal in ("dog", "sheep"):
        write_concept_video(Path("clips", f"{animal}.mp4"), animal, seconds=2)
    assert main(["match", "clips"], runtime) == 0
    assert "| Best picture for its sound |" in capsys.readouterr().out
    assert main(["match", "clips", "--matrix"], runtime) == 0
    assert "Already saved in results/matrix" in capsys.readouterr().out


def test_cluster_prints_its_clusters_and_fails_for_a_skipped_file(runtime, capsys):
    for index, animal in enumerate(("dog", "sheep") * 2):
        write_concept_video(Path("clips", f"{index}.mp4"), animal, seconds=1 + index / 10)
    Path("clips/broken.mp4").write_text("not a video")
    assert main(["cluster", "clips", "-k", "2"], runtime) == 1
    output = capsys.readouterr()
    assert "| Most typical |" in output.out
    assert "Saved in results/clusters" in output.out
    assert "avdemo: broken.mp4" in output.err
