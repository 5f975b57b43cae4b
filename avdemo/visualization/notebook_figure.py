"""A Matplotlib figure that a notebook displays without pyplot."""

import io

from matplotlib.figure import Figure

DISPLAY_DPI = 90


class NotebookFigure(Figure):
    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=DISPLAY_DPI)
        return buffer.getvalue()
