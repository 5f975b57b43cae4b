import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import avdemo
from avdemo.media import load, write_picture
from avdemo.media.borders import crop_borders, find_content_box, get_crop_box, uncrop_maps, uncrop_points
from tests.ambisonic_fixtures import load_panorama
from tests.fakes import draw_concepts
from tests.media.patterns import compute_mean_difference, make_flat_image
from tests.media_factories import make_video
from tests.scenes import load_animal_photo, load_portrait

CONTENT = load_animal_photo("dog", 128, 72)


def add_borders(pixels, top=0, bottom=0, left=0, right=0, color=0):
    height, width, _ = pixels.shape
    padded_frame = make_flat_image(color, left + width + right, top + height + bottom)
    padded_frame[top : top + height, left : left + width] = pixels
    return padded_frame


@settings(max_examples=30)
@given(st.integers(4, 100), st.integers(4, 100), st.tuples(*[st.integers(0, 255)] * 3), st.booleans())
def test_borders_of_any_color_and_size_are_measured_exactly(leading_size, trailing_size, color, is_letterbox):
    content = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)
    if is_letterbox:
        frame = add_borders(content, top=leading_size, bottom=trailing_size, color=color)
        expected = (0, leading_size, 64, leading_size + 64)
    else:
        frame = add_borders(content, left=leading_size, right=trailing_size, color=color)
        expected = (leading_size, 0, leading_size + 64, 64)
    assert find_content_box(frame[None]) == expected


@pytest.mark.parametrize("hflip", [False, True])
@pytest.mark.parametrize("rotation", [0, 90, 180, 270])
def test_cropped_frames_are_the_content_in_every_orientation(tmp_path, rotation, hflip):
    frames = [add_borders(CONTENT, top=40, bottom=100, color=(40, 60, 220))] * 2
    clip = crop_borders(load(make_video(tmp_path / "a.mp4", frames, rotation=rotation, hflip=hflip)))
    expected = np.rot90(CONTENT, rotation // 90)[:, :: -1 if hflip else 1]
    assert compute_mean_difference(next(clip.frames()).pixels, expected) < 6


def test_a_photo_is_cropped_and_has_its_own_visual_id(tmp_path):
    write_picture(tmp_path / "a.png", add_borders(CONTENT, left=30, right=50, color=255))
    clip = load(tmp_path / "a.png")
    cropped_clip = pickle.loads(pickle.dumps(crop_borders(clip)))
    assert np.array_equal(next(cropped_clip.frames()).pixels, CONTENT)
    assert cropped_clip.visual_id != clip.visual_id
    assert crop_borders(cropped_clip) is cropped_clip


def build_dark_scene():
    y, x = np.indices((128, 128))
    return np.dstack([200 * np.exp(-((x - 64) ** 2 + (y - 64) ** 2) / 500)] * 3).astype(np.uint8)


@pytest.mark.parametrize(
    "frame",
    [
        pytest.param(CONTENT, id="no borders"),
        pytest.param(make_flat_image(0), id="black"),
        pytest.param(build_dark_scene(), id="dark scene"),
        pytest.param(add_borders(CONTENT[:40, :40], 44, 44, 44, 44, color=255), id="object on a backdrop"),
        pytest.param(add_borders(CONTENT, top=40, color=(120, 170, 250)), id="clear sky"),
        pytest.param(
            add_borders(load_panorama()[32:-32], top=32, bottom=32), id="panorama with masked poles"
        ),
    ],
)
def test_a_clip_without_borders_is_returned_unchanged(tmp_path, frame):
    clip = load(make_video(tmp_path / "a.mp4", [frame] * 2))
    assert crop_borders(clip) is clip


def test_the_crop_depends_on_the_whole_source_and_not_on_the_span(tmp_path):
    narrow_frame = add_borders(CONTENT[16:-16], top=48, bottom=48)
    wide_frame = add_borders(CONTENT, top=32, bottom=32)
    path = make_video(tmp_path / "a.mp4", [narrow_frame] * 60 + [wide_frame] * 60, fps=1, options={"g": "10"})
    assert crop_borders(load(path, end=5)).height == 72


def test_maps_and_points_return_to_the_full_frame(tmp_path):
    write_picture(tmp_path / "a.png", add_borders(CONTENT, top=36, bottom=180))
    clip = crop_borders(load(tmp_path / "a.png"))
    assert get_crop_box(clip) == (0, 0.125, 1, 0.375)
    assert uncrop_points(np.array([[0.25, 0.5]]), clip).tolist() == [[0.25, 0.25]]
    maps = uncrop_maps(np.array([[[1.0], [0.5]]]), clip)
    assert maps[0, :, 0].tolist() == [0, 1, 0.5, 0, 0, 0, 0, 0]


def test_localize_reports_boxes_in_the_full_frame(tmp_path, runtime):
    content = draw_concepts("dog", "sheep", width=448, height=168)
    write_picture(tmp_path / "original.png", content)
    write_picture(tmp_path / "padded.png", add_borders(content, top=100, bottom=300))
    original_box = avdemo.localize(load(tmp_path / "original.png"), "a sheep", runtime=runtime).boxes(0)[0]
    box = avdemo.localize(load(tmp_path / "padded.png"), "a sheep", runtime=runtime).boxes(0)[0]
    expected = (original_box.left, original_box.top + 100, original_box.right, original_box.bottom + 100)
    assert (box.left, box.top, box.right, box.bottom) == pytest.approx(expected, abs=15)


@pytest.mark.slow
def test_read_emotion_reports_faces_in_the_full_frame(tmp_path, real_runtime):
    def detect_face(name, pixels):
        write_picture(tmp_path / name, pixels)
        (face,) = avdemo.read_emotion(load(tmp_path / name), runtime=real_runtime).segments[0].faces
        return face

    content = load_portrait("smiling")
    border_height = len(content) // 2
    padded_frame = add_borders(content, top=border_height, bottom=border_height, color=(255, 0, 255))
    left, top, right, bottom = detect_face("original.png", content)
    expected = [left, 0.25 + top / 2, right, 0.25 + bottom / 2]
    assert detect_face("padded.png", padded_frame) == pytest.approx(expected, abs=0.02)
