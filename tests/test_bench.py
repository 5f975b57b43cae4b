"""`avdemo bench` on the fake encoders and tiny clips. No timing is asserted."""

import re

import pytest
import torch

from avdemo.bench import api, fixtures, reference_models, runner
from avdemo.bench.measurement import measure_command
from avdemo.bench.reference_models import REFERENCE_MEASUREMENTS
from avdemo.cli import main
from avdemo.errors import AvdemoError
from avdemo.features.clip_embedding import ClipEmbeddingExtractor
from avdemo.media import compute_content_id, find_media, load
from tests.concept_clips import write_concept_video


@pytest.fixture(autouse=True)
def shrink_benchmark(monkeypatch):
    monkeypatch.setattr(api, "COLD_RUN_COUNT", 1)
    monkeypatch.setattr(api, "WARM_UP_SECONDS", 1)
    monkeypatch.setattr(api, "EXPLORE_FRAME_COUNT", 2048)
    monkeypatch.setattr(fixtures, "SET_CLIP_SECONDS", 0.5)
    monkeypatch.setattr(fixtures, "MAX_ENCODED_SET_CLIPS", 3)
    monkeypatch.setattr(runner, "UNCACHED_CLIP_COUNT", 1)
    monkeypatch.setitem(runner.CACHED_CLIP_COUNTS, "short", 6)
    for task_name in REFERENCE_MEASUREMENTS:  # the published networks take minutes
        monkeypatch.setitem(REFERENCE_MEASUREMENTS, task_name, lambda clip, device: 1234.0)


def list_captions(output):
    return re.findall(r"^[^|\n].*", output, re.M)


@pytest.mark.slow
def test_bench_measures_every_task_that_can_use_a_given_clip(tmp_path, runtime, capsys):
    path = write_concept_video(tmp_path / "dog.mp4", "dog", seconds=2)
    assert main(["bench", str(path), "--quick"], runtime) == 0
    output = capsys.readouterr().out
    task_names = ["localize", "moments", "speakers", "foley", "emotion", "match"]
    expected_captions = [f"{name}, in the library" for name in task_names]
    assert list_captions(output) == [*expected_captions, "One task after another on a clip"]
    assert output.count("| 1234.00 ") == len(REFERENCE_MEASUREMENTS.keys() & task_names)
    assert re.search(r"^\| localize \| \S+ +\| [1-9]\d* +\| [1-9]\d* +\| 0 ", output, re.M)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task_name", "expected_column"), [("cluster", "Map (s)"), ("explore", "Playing (s)")]
)
def test_bench_measures_a_task_without_a_clip(runtime, capsys, task_name, expected_column):
    assert main(["bench", "--task", task_name, "--quick"], runtime) == 0
    assert f"| {expected_column} |" in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(
    "measure_reference", REFERENCE_MEASUREMENTS.values(), ids=list(REFERENCE_MEASUREMENTS)
)
def test_a_reference_networks_layers_fit_together(tmp_path, monkeypatch, measure_reference):
    """The meta device checks shapes without computing or storing values."""
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: tensor)
    monkeypatch.setattr(reference_models, "TIMED_STEP_COUNT", 1)
    clip = load(write_concept_video(tmp_path / "dog.mp4", "dog", seconds=0.2))
    with torch.device("meta") as device:
        assert isinstance(measure_reference(clip, device), float)


def test_a_cached_clip_set_has_distinct_files_that_need_no_encoding(tmp_path, isolated_runtime):
    fixtures.write_cached_clip_set(tmp_path, 6, isolated_runtime.features)
    paths = find_media(tmp_path)
    assert len(set(map(compute_content_id, paths))) == 6
    assert all(
        isolated_runtime.features.has_first_chunk(ClipEmbeddingExtractor(), load(path)) for path in paths
    )


@pytest.mark.parametrize(
    ("task_name", "expected_flags"),
    [
        ("localize", []),
        ("moments", ["--query=a rabbit stretches"]),
        ("foley", ["--engine=im2wav", "--prompt=footsteps"]),
        ("explore", ["--play"]),
    ],
)
def test_command_flags_come_from_the_registry(task_name, expected_flags):
    assert api.format_benchmark_flags(task_name) == expected_flags


def test_a_failed_command_is_not_timed(tmp_path):
    with pytest.raises(AvdemoError, match="avdemo evaluate exited with status 1"):
        measure_command("evaluate", "foley", cache_directory=tmp_path)
