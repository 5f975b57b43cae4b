import csv
import json
import shutil

import numpy as np
import pytest

import avdemo
from avdemo.cli import main
from avdemo.media import write_picture
from avdemo.tasks.clustering.evaluate import evaluate_clustering
from avdemo.training.report import Metric
from tests.fakes import synthesize_concept
from tests.media_factories import make_audio
from tests.scenes import MEDIA_SAMPLE_RATE, SAMPLER
from tests.tasks.clustering.synthetic_clips import draw_variant, write_concept_video

CONCEPT_NAMES = ("dog", "piano", "rain")


def get_partition(assignments):
    return sorted(np.flatnonzero(np.array(assignments) == label).tolist() for label in set(assignments))


@pytest.fixture(scope="module")
def clip_directory(tmp_path_factory):
    """A subdirectory for each concept, with the same three file names in each."""
    directory = tmp_path_factory.mktemp("clips")
    for concept in CONCEPT_NAMES:
        for variant, stem in enumerate("abc"):
            write_concept_video(directory / concept / f"{stem}.mp4", [concept], variant)
    return directory


def test_concepts_are_clustered_and_named_without_k(runtime, clip_directory):
    rounds = []
    result = avdemo.cluster_clips(clip_directory, on_round=rounds.append, runtime=runtime)
    assert get_partition(result.assignments) == [[0, 1, 2], [3, 4, 5], [6, 7, 8]]
    dog_cluster = result.clusters[result.assignments[0]]
    assert sorted(dog_cluster.members) == [0, 1, 2]
    assert "dog" in dog_cluster.name.lower()
    assert dog_cluster.heard == ["dog"]
    assert rounds == result.rounds
    assert len(rounds) == 7
    assert rounds[-1].overlap.sum() == 9


def test_input_order_and_duplicates_do_not_change_the_clusters(runtime, clip_directory):
    paths = sorted(clip_directory.rglob("*.mp4"))
    expected = avdemo.cluster_clips(paths, 4, runtime=runtime).assignments
    inputs = [*map(avdemo.load, reversed(paths)), str(paths[0])]
    *reversed_assignments, duplicate_assignment = avdemo.cluster_clips(inputs, 4, runtime=runtime).assignments
    assert len(set(expected)) == 4
    assert get_partition(reversed_assignments[::-1]) == get_partition(expected)
    assert duplicate_assignment == reversed_assignments[-1]


def test_skipped_files_keep_their_indices_and_unimodal_clips_are_clustered(runtime, clip_directory, tmp_path):
    broken_path = tmp_path / "broken.mp4"
    broken_path.write_text("not a video")
    photo_path = tmp_path / "rain.png"
    write_picture(photo_path, draw_variant("rain", 1))
    audio_path = make_audio(tmp_path / "piano.wav", synthesize_concept("piano", 1))
    silence_path = make_audio(tmp_path / "silence.wav", np.zeros(MEDIA_SAMPLE_RATE, np.float32))
    inputs = [broken_path, clip_directory, photo_path, audio_path, silence_path]
    result = avdemo.cluster_clips(inputs, 3, runtime=runtime)
    assert get_partition(result.assignments) == [[0, 12], [1, 2, 3], [4, 5, 6, 11], [7, 8, 9, 10]]
    assert result.assignments[0] == -1
    assert "broken.mp4" in result.skipped[0]
    assert "silent" in result.skipped[12]
    result.save(tmp_path)
    rows = list(csv.DictReader((tmp_path / "clusters.csv").read_text("utf-8-sig").splitlines()))
    assert [int(row["cluster"] or 0) - 1 for row in rows] == result.assignments
    assert rows[0]["problem"] == result.skipped[0]
    assert rows[1]["file"].endswith("dog/a.mp4")


@pytest.mark.slow
def test_the_command_sorts_copies_without_modifying_inputs_or_reading_outputs(
    runtime, clip_directory, tmp_path, capsys
):
    input_directory = shutil.copytree(clip_directory, tmp_path / "clips")
    output_directory = input_directory / "out"
    shutil.move(input_directory / "dog" / "b.mp4", input_directory / "a.mp4")  # a name collision in a cluster
    contents = {path: path.read_bytes() for path in input_directory.rglob("*.mp4")}
    modification_times = {path: path.stat().st_mtime_ns for path in contents}
    arguments = ["cluster", str(input_directory), "-k", "3", "--copies", "-o", str(output_directory)]
    for directory_name, flags in ("clusters", []), ("clusters", []), ("clusters-2", ["--again"]):
        assert main([*arguments, *flags], runtime=runtime) == 0
        assert (output_directory / "clusters-2").exists() == bool(flags)
        assert "9 clips in 3 clusters" in capsys.readouterr().out
        copy_paths = (output_directory / directory_name / "sorted").glob("*/*")
        assert sorted(path.read_bytes() for path in copy_paths) == sorted(contents.values())
    assert {path: path.read_bytes() for path in contents} == contents
    assert {path: path.stat().st_mtime_ns for path in contents} == modification_times
    assert json.loads((output_directory / "clusters" / "result.json").read_text())["settings"] == {"k": 3}


def test_a_single_video_is_split_into_events(runtime, tmp_path):
    path = write_concept_video(
        tmp_path / "shots.mp4", ["horse", "rain", "dog", "piano", "rain", "sheep"], seconds=3
    )
    result = avdemo.cluster_clips(avdemo.load(path, start=3), 4, runtime=runtime)
    assert [clip.start for clip in result.clips.values()] == pytest.approx([3, 6, 9, 12, 15], abs=0.1)
    assert get_partition(result.assignments) == [[0, 3], [1], [2], [4]]
    result.save(tmp_path, copies=True)
    assert [avdemo.load(path).duration for path in tmp_path.glob("sorted/*/*")] == pytest.approx(
        [3] * 5, abs=0.1
    )


@pytest.mark.slow
def test_real_events_with_the_same_theme_share_a_cluster(real_runtime):
    result = avdemo.cluster_clips(avdemo.load(SAMPLER, start=3, end=18), 4, runtime=real_runtime)
    assert [clip.start for clip in result.clips.values()] == pytest.approx([3, 6, 9, 12, 15], abs=0.1)
    assert get_partition(result.assignments) == [[0, 3], [1], [2], [4]]  # 0 and 3 show water


def test_invalid_inputs_raise_errors_that_name_the_cause(runtime, clip_directory, tmp_path):
    path = clip_directory / "dog" / "a.mp4"
    for inputs, cluster_count, message in [
        (tmp_path, None, "has 0"),
        (path, None, "fewer than 3 scenes"),
        ([path, path, tmp_path / "absent.mp4"], None, "absent.mp4"),
        ([path] * 4, 2, "1 different clips cannot make 2"),
        (clip_directory, 2.5, "k must be an integer"),
        (clip_directory, 201, "from 1 to 200, got 201"),
        ([1, 2, 3], None, "clips must be"),
        ([avdemo.load(path)] * 50_001, None, "over the limit"),
    ]:
        with pytest.raises(avdemo.InputError, match=message):
            avdemo.cluster_clips(inputs, cluster_count, runtime=runtime)


def test_identical_clips_form_one_cluster_with_a_tile_each(runtime, clip_directory):
    result = avdemo.cluster_clips([clip_directory / "dog" / "a.mp4"] * 3, runtime=runtime)
    assert result.assignments == [0, 0, 0]
    assert len(result.tiles) == 3


@pytest.mark.slow
def test_evaluation_scores_every_method_against_baselines(runtime, clip_directory, tmp_path, monkeypatch):
    monkeypatch.setattr("avdemo.tasks.clustering.evaluate.SEEDS", (0,))
    paths = sorted(clip_directory.rglob("*.mp4"))
    rows = [{"file": str(path), "label": path.parent.name, "split": "test"} for path in paths]
    (tmp_path / "clips").mkdir()
    (tmp_path / "clips" / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    report = evaluate_clustering(tmp_path, runtime=runtime)
    assert "3 groups" in report.sections[0].title
    assert len({result.method for result in report.sections[0].results}) == 11
    nmi = report.get_result("clustering", Metric.nmi, "cdc", "all")
    assert nmi.value == pytest.approx(1)
    assert nmi.sample_size == 9
    assert nmi.baseline.value < 0.7
    assert report.get_result("training", Metric.cluster_count, "cdc, k selected").value == 3
    with pytest.raises(avdemo.InputError, match="at least 5 labelled rows"):
        evaluate_clustering(tmp_path, split="val", runtime=runtime)
