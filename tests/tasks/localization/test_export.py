"""The saved files of a result whose two sources are known."""

import json
from dataclasses import replace

import numpy as np
import pytest

import avdemo
from avdemo.cli import main
from avdemo.media import write_picture
from avdemo.tasks.localization.sources import SourceSlots
from avdemo.visualization.source_colors import SOURCE_COLORS, parse_color
from tests.concept_clips import write_concept_video

LABELS = ("person 1", "<b>&amp;")
REGION_CENTERS = ((90, 80), (90, 240))  # row and column
ABOVE_REGIONS = (np.s_[40:56, :160], np.s_[40:56, 160:])


@pytest.fixture(scope="module")
def result(runtime, tmp_path_factory):
    """A black photo with a source in each half. The right one is stronger, and is in the last slot."""
    path = tmp_path_factory.mktemp("photo") / "black.png"
    write_picture(path, np.zeros((180, 320, 3), np.uint8))
    result = avdemo.localize(avdemo.load(path), "a dog", runtime=runtime)
    maps = np.zeros((1, 36, 64), np.float32)
    maps[0, 12:24, 8:24] = 0.8
    maps[0, 12:24, 40:56] = 1
    owners = np.zeros(maps.shape, np.uint8)
    owners[..., 32:] = 3
    slots = SourceSlots.create_empty(1)
    slots.labels[0, [0, 3]] = LABELS
    slots.activity[0, [0, 3]] = 0.75, 1
    slots.presence[0, [0, 3]] = 0.5, 1
    return replace(result, maps=maps, owners=owners, slots=slots)


def save_overlay(result, directory, **fields):
    result.save(directory, avdemo.Look(opacity=1, **fields))
    return next(avdemo.load(directory / "overlay.png").frames()).pixels


def test_each_source_has_its_color_and_a_label_above_it(result, tmp_path):
    pixels = save_overlay(result, tmp_path)
    for center, above, color in zip(REGION_CENTERS, ABOVE_REGIONS, SOURCE_COLORS, strict=False):
        assert tuple(pixels[center]) == parse_color(color)
        assert (pixels[above] == parse_color(color)).all(2).sum() > 300
    assert json.loads((tmp_path / "result.json").read_text())["sources"] == [
        {"label": LABELS[1], "color": SOURCE_COLORS[1]},
        {"label": LABELS[0], "color": SOURCE_COLORS[0]},
    ]


def test_a_source_that_is_drawn_alone_keeps_its_color(result, tmp_path):
    pixels = save_overlay(result, tmp_path, source=LABELS[1])
    assert not pixels[:, :160].any()
    assert tuple(pixels[REGION_CENTERS[1]]) == parse_color(SOURCE_COLORS[1])


def test_a_custom_color_is_used(result, tmp_path):
    pixels = save_overlay(result, tmp_path, colors={LABELS[0]: "#102030"})
    assert tuple(pixels[REGION_CENTERS[0]]) == (16, 32, 48)


def test_an_intermediate_map_replaces_the_heat(result, tmp_path):
    trimap = np.zeros_like(result.intermediate_maps.trimap)
    trimap[:, :3] = 1
    trimap[:, -3:] = -1
    result = replace(result, intermediate_maps=replace(result.intermediate_maps, trimap=trimap))
    pixels = save_overlay(result, tmp_path, intermediate_map="trimap")
    assert pixels[[5, 175], 160].argmax(1).tolist() == [0, 2]  # yellow and blue
    assert not pixels[REGION_CENTERS[0]].any()


def test_an_unknown_source_is_refused_with_the_labels(result, tmp_path):
    with pytest.raises(avdemo.InputError, match=r"^source must be .*'person 1'.*, got 'cat'"):
        result.save(tmp_path, avdemo.Look(source="cat"))
    assert not list(tmp_path.iterdir())


def test_the_arrays_restore_every_source_even_if_one_is_drawn_alone(result, tmp_path):
    result.save(tmp_path, avdemo.Look(source=LABELS[0]), overlay=False)
    with np.load(tmp_path / "maps.npz") as arrays:
        assert arrays["source_labels"].tolist() == [LABELS[1], LABELS[0]]
        assert arrays["source_activity"].tolist() == [[1], [0.75]]
        assert arrays["source_present"].tolist() == [[1], [0.5]]
        for index, source in enumerate(result.sources):
            assert np.array_equal(arrays["maps"] * (arrays["source_indices"] == index), source.maps)
        assert np.array_equal(arrays["intermediate_times"], result.intermediate_maps.times)
        assert np.array_equal(arrays["appearance"], result.intermediate_maps.appearance)


def test_each_source_has_its_own_boxes(result, tmp_path):
    result.save(tmp_path, overlay=False)
    (frame,) = json.loads((tmp_path / "boxes.json").read_text())["frames"]
    right_box, left_box = frame["boxes"]
    assert [left_box[edge] for edge in ("left", "top", "right", "bottom")] == [40, 60, 120, 120]
    assert frame["sources"] == [
        {"label": LABELS[0], "activity": 0.75, "present": 0.5, "boxes": [left_box]},
        {"label": LABELS[1], "activity": 1, "present": 1, "boxes": [right_box]},
    ]
    assert [box.to_summary() for box in result.boxes(0, source=LABELS[0])] == [left_box]


def test_a_result_without_sources_is_saved(result, tmp_path):
    empty_result = replace(result, maps=np.zeros_like(result.maps), slots=SourceSlots.create_empty(1))
    assert not save_overlay(empty_result, tmp_path).any()
    with np.load(tmp_path / "maps.npz") as arrays:
        assert arrays["source_activity"].shape == (0, 1)


def test_the_command_selects_a_source_and_a_map(runtime, tmp_path):
    path = write_concept_video(tmp_path / "dog.mp4", "dog")
    options = ["--source", "dog", "--intermediate-map", "appearance", "-o", str(tmp_path)]
    assert main(["localize", str(path), *options], runtime) == 0
    (summary_path,) = tmp_path.rglob("result.json")
    settings = json.loads(summary_path.read_text())["settings"]
    assert (settings["source"], settings["intermediate_map"]) == ("dog", "appearance")
