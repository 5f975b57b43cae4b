"""The Matplotlib setup and the palette that exported figures share."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from avdemo.core.filesystem import write_atomically

ACCENT_COLOR = "#f97316"
MUTED_COLOR = "#c8c8cd"
TEXT_COLOR = "#52525b"
RC_PARAMS: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": MUTED_COLOR,
    "xtick.color": TEXT_COLOR,
    "ytick.color": TEXT_COLOR,
    "svg.fonttype": "none",
    "text.parse_math": False,  # a file name may contain dollar signs
}

Paths = Sequence[Path]


@contextmanager
def open_figure(paths: Paths, size_inches: tuple[float, float], title: str) -> Iterator[Any]:
    """Yield a figure, and then write it to each of `paths`, if any, in the format of its suffix."""
    from matplotlib import rc_context  # deferred, because the import takes half a second

    from avdemo.visualization.notebook_figure import NotebookFigure

    with rc_context(RC_PARAMS):
        figure = NotebookFigure(size_inches, dpi=150, layout="constrained")
        figure.suptitle(textwrap.fill(title, round(10 * size_inches[0])), x=0.01, ha="left", fontsize=13)
        yield figure
        for path in paths:
            with write_atomically(path) as temporary_path:
                figure.savefig(temporary_path, format=path.suffix[1:])
            figure.set_layout_engine("none")  # layout takes most of the time, so it runs only once


def render_figure(figure: Any, caption: str) -> np.ndarray:
    """Return the RGB pixels of a figure from `open_figure`, with `caption` before its title."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    figure.suptitle(f"{caption}\n{figure.get_suptitle()}", x=0.01, ha="left", fontsize=13)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]


def decode_thumbnail(jpeg: bytes, aspect_ratio: float | None = None) -> np.ndarray:
    """Return the RGB pixels of `jpeg`, center-cropped to `aspect_ratio` (width / height) if it is given."""
    from matplotlib.image import imread

    pixels = imread(io.BytesIO(jpeg), "jpeg")
    height, width = pixels.shape[:2]
    aspect_ratio = aspect_ratio or width / height
    top = max(0, int((height - width / aspect_ratio) / 2))
    left = max(0, int((width - height * aspect_ratio) / 2))
    return pixels[top : height - top, left : width - left]
