import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.models.face_detector import MEAN_FACE
from avdemo.models.face_geometry import compute_crop_transform, suppress_overlaps, transform_faces, warp_crop

FACE = 100 + 60 * np.array(MEAN_FACE)


@given(st.floats(30, 150), st.floats(-0.7, 0.7), st.booleans())
def test_a_transformed_landmark_stays_on_its_pixels(side, angle, is_mirrored):
    image = np.zeros((200, 200), np.uint8)
    image[99:107, 96:104] = 255  # centred on the nose tip
    transform = compute_crop_transform(np.array([98.0, 101.0]), side, 48, angle, is_mirrored)
    crop = warp_crop(image, transform, 48)
    centroid = (np.indices(crop.shape)[::-1] * crop).sum((1, 2)) / crop.sum() + 0.5
    assert centroid == pytest.approx(transform_faces(FACE, transform)[4], abs=0.1)


def test_mirroring_keeps_the_order_of_corners_and_eyes():
    transform = compute_crop_transform(np.array([100.0, 100.0]), 200, 200, is_mirrored=True)
    assert transform_faces(FACE, transform) == pytest.approx(FACE)


def test_suppression_keeps_the_best_of_overlapping_faces():
    faces = np.array([FACE, FACE + 3, FACE + 80])
    assert suppress_overlaps(faces, np.array([0.6, 0.9, 0.7]), 0.5) == [1, 2]
