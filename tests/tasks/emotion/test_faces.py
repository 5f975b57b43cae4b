import copy
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import avdemo
from avdemo.media import write_picture
from avdemo.models.face_detector import MEAN_FACE
from avdemo.tasks.emotion.face_motion import compute_motion_presence, describe_motion
from avdemo.tasks.emotion.faces import CROP_PIXELS, crop_face
from avdemo.tasks.emotion.model import EmotionModel
from tests.face_clips import FRAME_SIZE, draw_heads
from tests.media_factories import make_video
from tests.scenes import load_scene_frame, make_texture


def get_face_centers(result):
    """Return the pixel at the centre of each person's first face."""
    boxes = np.array([person.segments[0].faces[0] for person in result.people])
    return boxes.reshape(-1, 2, 2).mean(1) * FRAME_SIZE


def make_fading_clip(directory, frame):
    """Return 2 s in which no two segments have the same pixels."""
    frames = [(frame * (1 - 0.03 * index)).astype(np.uint8) for index in range(20)]
    return avdemo.load(make_video(directory / "fading.mp4", frames, 10))


def read_with_config(runtime, clip, directory, **fields):
    model = copy.deepcopy(runtime.load_model(EmotionModel))
    model.config = replace(model.config, **fields)
    weights_path = model.save(directory / model.get_file_name(), runtime.encoders)
    return avdemo.read_emotion(clip, weights=weights_path, runtime=runtime)


def test_the_people_of_a_photo_are_numbered_from_left_to_right(runtime, tmp_path):
    centers = [(70, 110), (240, 70)]
    write_picture(tmp_path / "pair.png", draw_heads(centers))
    result = avdemo.read_emotion(avdemo.load(tmp_path / "pair.png"), runtime=runtime)
    assert [person.name for person in result.people] == ["person 1", "person 2"]
    assert get_face_centers(result) == pytest.approx(np.array(centers), abs=12)


def test_an_image_without_people_gives_no_person(runtime, tmp_path):
    write_picture(tmp_path / "rocket.png", load_scene_frame("rocket"))
    result = avdemo.read_emotion(avdemo.load(tmp_path / "rocket.png"), runtime=runtime)
    assert result.people == []
    assert "No face is found" in result.describe()


@given(st.integers(5, 170), st.integers(5, 70), st.integers(10, 20), st.integers(10, 20))
def test_a_crop_is_a_square_centred_on_its_box(left, top, width, height):
    image = np.zeros((100, 200, 3), np.uint8)
    image[top : top + height, left : left + width] = 255
    crop = crop_face(image, np.array([[left, top], [left + width, top + height]], float), 1.1)
    assert crop.shape == (CROP_PIXELS, CROP_PIXELS, 3)
    assert np.argwhere(crop[..., 0] > 127).mean(0) == pytest.approx([(CROP_PIXELS - 1) / 2] * 2, abs=2)


@pytest.mark.parametrize(("shift", "expected"), [(0, 0), (2, 1)])
def test_only_a_face_whose_parts_move_has_motion(shift, expected):
    crops = np.array([make_texture(48, 48)[..., 0]] * 6)
    crops[::2, 32:] = np.roll(crops[::2, 32:], shift, axis=1)
    descriptor = describe_motion(crops, 100 * np.array([MEAN_FACE] * 12))
    assert compute_motion_presence(descriptor[None]).tolist() == [expected]


def test_identical_frames_share_their_embeddings(isolated_runtime, tmp_path):
    path = make_video(tmp_path / "still.mp4", [draw_heads([(160, 90)])] * 10, 5)
    fields = {"min_image_interval_seconds": 0.5, "close_up_fraction": None}
    result = read_with_config(isolated_runtime, avdemo.load(path), tmp_path, **fields)
    assert [len(segment.faces) for segment in result.segments] == [1] * 4
    scene_count, crop_count = isolated_runtime.encoders.image.batch_sizes
    assert scene_count == 1
    assert crop_count <= 2  # the tracker first converges on the face


@pytest.mark.parametrize(("centers", "expected_crop_count"), [([160], 4), ([55, 160, 265], 6)])
def test_a_crowded_frame_averages_two_crops_an_interval(
    isolated_runtime, tmp_path, centers, expected_crop_count
):
    clip = make_fading_clip(tmp_path, draw_heads([(center, 90) for center in centers]))
    result = read_with_config(isolated_runtime, clip, tmp_path, min_image_interval_seconds=0.5)
    assert [len(person.segments) for person in result.people] == [4] * len(centers)
    assert isolated_runtime.encoders.image.batch_sizes[-1] == expected_crop_count


@pytest.mark.parametrize(
    ("interval_seconds", "close_up_fraction", "expected_batch_sizes"),
    [(0.5, None, [4, 4]), (1.0, None, [2, 2]), (1.0, 0.9, [2, 2]), (1.0, 0.2, [2])],
)
def test_the_weights_select_the_encoded_scenes_and_crops(
    isolated_runtime, tmp_path, interval_seconds, close_up_fraction, expected_batch_sizes
):
    clip = make_fading_clip(tmp_path, draw_heads([(160, 90)]))
    fields = {"min_image_interval_seconds": interval_seconds, "close_up_fraction": close_up_fraction}
    result = read_with_config(isolated_runtime, clip, tmp_path, **fields)
    assert [len(segment.faces) for segment in result.segments] == [1] * 4
    assert isolated_runtime.encoders.image.batch_sizes == expected_batch_sizes
