import csv
import json

import numpy as np
import pytest

import avdemo
from avdemo import cli
from avdemo.models.uboco import EventEncoder
from avdemo.tasks.events.train import train_event_encoder
from tests.media_factories import make_video
from tests.moment_fixtures import convert_to_format_1_keys, make_moment_dataset, make_shot_video
from tests.scenes import EXAMPLES, MEDLEY, make_montage

SHOTS = [("horse", 6.3), ("dog", 4), ("sheep", 13.4), ("dog", 5)]
JOIN_TIMES = [6.3, 10.3, 23.7]


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return avdemo.load(make_shot_video(tmp_path_factory.mktemp("events") / "a.mp4", *SHOTS))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    return make_moment_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture
def shorten_threshold_selection(monkeypatch):
    monkeypatch.setattr("avdemo.tasks.events.train.THRESHOLD_SEQUENCE_COUNT", 10)


def test_boundaries_are_exactly_at_the_cuts(clip, runtime):
    assert avdemo.split_events(clip, runtime=runtime).boundaries == pytest.approx(JOIN_TIMES)


def test_boundaries_are_in_the_middle_of_dissolves(tmp_path, runtime):
    clip = avdemo.load(make_shot_video(tmp_path / "a.mp4", *SHOTS, dissolve_seconds=1))
    assert avdemo.split_events(clip, runtime=runtime).boundaries == pytest.approx(JOIN_TIMES, abs=0.5)


def test_in_and_out_points_keep_the_source_clock(clip, runtime):
    events = avdemo.split_events(avdemo.load(clip.path, start=12, end=27), runtime=runtime).events
    assert [(event.start, event.end) for event in events] == [
        pytest.approx((12, 23.7)),
        pytest.approx((23.7, 27)),
    ]


@pytest.mark.parametrize("seconds", [0.1, 12])
def test_single_shot_is_one_event(tmp_path, runtime, seconds):
    clip = avdemo.load(make_shot_video(tmp_path / "a.mp4", ("dog", seconds)))
    result = avdemo.split_events(clip, runtime=runtime)
    assert result.boundaries == []
    assert len(result.save(tmp_path / "output")) == 9


@pytest.mark.slow
def test_lower_sensitivity_gives_a_subset_of_the_boundaries(real_runtime):
    clip = avdemo.load(MEDLEY)
    boundaries = avdemo.split_events(clip, runtime=real_runtime).boundaries
    assert boundaries == pytest.approx([8, 12, 17.6, 22.4, 27.6, 32.8, 36.8])
    assert set(avdemo.split_events(clip, sensitivity=0.25, runtime=real_runtime).boundaries) < set(boundaries)


@pytest.mark.slow
def test_dissolve_between_real_scenes_is_one_boundary(tmp_path, real_runtime):
    path = make_video(tmp_path / "a.mp4", make_montage(("rocket", 6.3), ("dog", 4), dissolve=1), 10)
    result = avdemo.split_events(avdemo.load(path), runtime=real_runtime)
    assert result.boundaries == pytest.approx([6.3], abs=0.5)


def test_saved_files_hold_the_result(clip, runtime, tmp_path):
    result = avdemo.split_events(clip, runtime=runtime)
    assert sorted(result.save(tmp_path)) == sorted(tmp_path.iterdir())
    assert json.loads((tmp_path / "result.json").read_text())["boundaries"] == result.boundaries
    rows = list(csv.DictReader((tmp_path / "events.csv").read_text("utf-8-sig").splitlines()))
    assert rows[1] == {"start": "6.3", "end": "10.3", "name": f"Chapter 2: {result.events[1].title}"}
    dog_index, sheep_index, second_dog_index = (int(time / clip.duration * 256) for time in (8, 15, 26))
    matrix = np.load(tmp_path / "matrix.npz")["matrix"]
    assert matrix[dog_index, second_dog_index] > 0.7
    assert matrix[dog_index, sheep_index] < 0.3


def test_saving_fewer_events_removes_stale_thumbnails(clip, runtime, tmp_path):
    avdemo.split_events(clip, runtime=runtime).save(tmp_path)
    result = avdemo.split_events(avdemo.load(clip.path, end=10), runtime=runtime)
    assert sorted(result.save(tmp_path, overwrite=True)) == sorted(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("cow.jpg", {}, "is a photo"),
        ("cow.ogg", {}, "no picture"),
        ("talker.mp4", {"sensitivity": 5}, "sensitivity must be from 0 to 1, got 5"),
    ],
)
def test_invalid_input_is_rejected(runtime, name, options, message):
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.split_events(avdemo.load(EXAMPLES / name), **options, runtime=runtime)


@pytest.mark.slow
@pytest.mark.usefixtures("shorten_threshold_selection")
def test_training_lowers_the_loss_and_its_weights_are_used(data_directory, tmp_path, runtime):
    assert (
        cli.main(
            ["train", "uboco", str(data_directory), "-o", str(tmp_path), "--steps", "10"], runtime=runtime
        )
        == 0
    )
    stage = json.loads((tmp_path / "uboco-metrics.json").read_text())["stages"]["main"]
    assert stage["selected_loss"] < stage["initial_loss"]
    clip = avdemo.load(data_directory / "videos/v6_0.0_8.0.mp4")
    result = avdemo.split_events(clip, weights=tmp_path, runtime=runtime)
    assert result.boundaries == pytest.approx([3])
    assert result.made_with["weights"] == runtime.load_model(EventEncoder, tmp_path).digest


@pytest.mark.usefixtures("shorten_threshold_selection")
def test_checkpoint_with_format_1_keys_is_resumed(data_directory, tmp_path, runtime, monkeypatch):
    expected = train_event_encoder([data_directory], tmp_path, steps=1, runtime=runtime).read_bytes()
    convert_to_format_1_keys(tmp_path / "work/uboco.checkpoint", EventEncoder)
    monkeypatch.delattr("avdemo.tasks.events.train.compute_contrastive_loss")  # a restart would call it
    assert train_event_encoder([data_directory], tmp_path, steps=1, runtime=runtime).read_bytes() == expected
