import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from avdemo.features.mouth_crops import crop_mouth
from avdemo.models.lip_sync import MOUTH_CROP_SIZE

LANDMARKS = np.array([[135, 130], [165, 130], [150, 148], [139, 164], [161, 164]], np.float32)
NOISE = cv2.GaussianBlur(np.random.default_rng(0).random((300, 300), np.float32), (0, 0), 3)
IMAGE = cv2.normalize(NOISE, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)


@given(st.floats(-180, 180), st.floats(0.7, 3))
def test_crop_is_invariant_to_roll_and_scale(degrees, scale):
    transform = cv2.getRotationMatrix2D((150, 160), degrees, scale)
    crop = crop_mouth(
        cv2.warpAffine(IMAGE, transform, (300, 300)), cv2.transform(LANDMARKS[None], transform)[0]
    )
    assert np.corrcoef(crop.ravel(), crop_mouth(IMAGE, LANDMARKS).ravel())[0, 1] > 0.98


def test_degenerate_landmarks_outside_an_rgb_image_give_a_crop():
    crop = crop_mouth(np.full((20, 20, 3), 90, np.uint8), np.full((5, 2), -7.0))
    assert np.array_equal(crop, np.full((MOUTH_CROP_SIZE, MOUTH_CROP_SIZE), 90))
