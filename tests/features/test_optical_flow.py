import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.features.dense_video import PATCH_COUNT, compute_patch_grid
from avdemo.features.optical_flow import (
    GRID_CELL_COUNT,
    MotionEstimator,
    compute_grid_size,
    subtract_camera_flow,
)
from tests.scenes import load_animal_photo, make_texture

WORLD = make_texture(400, 300)
CELL_PIXELS = 4


def estimate_pair(previous, current):
    estimator = MotionEstimator((64, 36))
    estimator.estimate_motion(np.ascontiguousarray(previous))
    return estimator.estimate_motion(np.ascontiguousarray(current))


def crop_world(right=0, down=0):
    return WORLD[60 - down : 204 - down, 60 - right : 316 - right].copy()


@given(st.integers(-6, 6), st.integers(-6, 6))
def test_object_motion_is_separated_from_a_pan(right, down):
    previous = crop_world()
    current = crop_world(right, down)
    previous[50:100, 100:150] = current[54 + down : 104 + down, 100 + right : 150 + right] = make_texture(
        50, 50, 1
    )
    motion = estimate_pair(previous, current)
    object_flow = subtract_camera_flow(motion.flow, motion.camera) * CELL_PIXELS
    assert not motion.is_cut
    assert motion.flow[4:8, 8:16].mean((0, 1)) * CELL_PIXELS == pytest.approx([right, down], abs=0.5)
    assert object_flow[17:22, 29:34].mean((0, 1)) == pytest.approx([0, 4], abs=0.8)
    assert np.abs(object_flow[3:8, 5:20]).mean() < 0.2


def test_textureless_region_has_no_flow():
    previous, current = np.full((2, 144, 256, 3), 40, np.uint8)
    previous[10:40, 10:40] = current[10:40, 14:44] = make_texture(30, 30)
    motion = estimate_pair(previous, current)
    assert np.abs(subtract_camera_flow(motion.flow, motion.camera)[18:, 25:]).max() < 0.02


def test_cut_is_detected_but_a_flash_is_not():
    dog = load_animal_photo("dog", 256, 144)
    assert estimate_pair(dog, load_animal_photo("sheep", 256, 144)).is_cut
    assert not estimate_pair(dog // 2, dog).is_cut


@given(st.integers(1, 8192), st.integers(1, 8192))
def test_grids_have_about_the_same_size_at_any_aspect_ratio(width, height):
    columns, rows = compute_grid_size(width, height)
    assert columns % 2 == rows % 2 == 0
    assert 0.8 < columns * rows / GRID_CELL_COUNT < 1.2
    assert compute_grid_size(height, width) == (rows, columns)
    assert 0.85 * PATCH_COUNT < np.prod(compute_patch_grid(width, height)) <= PATCH_COUNT
