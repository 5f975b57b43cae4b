import numpy as np
import pytest
from PIL import Image

from avdemo.visualization.spatial import write_sphere_figure


@pytest.mark.parametrize("yaw_degrees", [90, -135])
def test_the_sphere_figure_rotates_the_heatmap_to_the_left_by_the_yaw(tmp_path, yaw_degrees):
    heatmap = np.zeros((36, 72))
    heatmap[16:20, 34:38] = 1  # straight ahead
    panorama = np.full((40, 80, 3), (0, 0, 255), np.uint8)
    scores = np.array([-180, 180]), np.zeros(2)
    write_sphere_figure(
        [tmp_path / "figure.png"], "", panorama, heatmap, [], scores, [], yaw_degrees=yaw_degrees
    )
    pixels = np.asarray(Image.open(tmp_path / "figure.png").convert("RGB"), int)
    rows, columns = np.nonzero((pixels == (0, 0, 255)).all(-1))
    center_row = pixels[round(rows.mean()), columns.min() : columns.max()]
    peak_position = np.flatnonzero(center_row[:, 0] > 100).mean() / len(center_row)
    assert 180 - 360 * peak_position == pytest.approx(yaw_degrees, abs=2)
