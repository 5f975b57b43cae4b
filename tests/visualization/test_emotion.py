import numpy as np
import pytest
from PIL import Image

from avdemo.media import encode_jpeg
from avdemo.visualization.emotion import EMOTION_COLORS, SegmentColumns, write_emotion_figure

MAGENTA = 255, 0, 255


@pytest.mark.parametrize("is_erased", [False, True])
def test_an_emotion_thumbnail_loses_its_color_only_if_erased(tmp_path, is_erased):
    probabilities = dict.fromkeys(EMOTION_COLORS, 1 / len(EMOTION_COLORS))
    columns = SegmentColumns(
        np.array([0.0, 1.0]),
        np.ones((1, 2)),
        np.array([[*probabilities.values()]]),
        np.array([True]),
        np.array([is_erased]),
    )
    thumbnail = encode_jpeg(np.full((36, 64, 3), MAGENTA, np.uint8)), 0.0, True, is_erased
    write_emotion_figure([tmp_path / "figure.png"], "", "", probabilities, columns, [thumbnail])
    pixels = np.asarray(Image.open(tmp_path / "figure.png").convert("RGB"), int)
    has_magenta = (np.abs(pixels - MAGENTA).sum(-1) < 30).any()
    assert has_magenta != is_erased
