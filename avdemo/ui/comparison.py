"""A tab's pinned result, which the player shows beside the current one, and the export of both."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gradio.components import Component

from avdemo.ui import player
from avdemo.ui.jobs import JobContext
from avdemo.ui.view import ComparisonView, View, ViewSettings

DEFAULT_CAPTIONS = ("Pinned", "Current")

type ControlValues = Mapping[Component, Any]
type ComparisonExport = Callable[[JobContext, tuple[Any, Any], tuple[str, str], ViewSettings], Path]
"""Takes the pinned and the current TabState with their captions, and returns the file that it writes."""


@dataclass(frozen=True)
class PinnedResult:
    view: View
    state: Any  # a shallow copy of the TabState
    control_values: ControlValues  # of its analysis

    def get_captions(self, current_values: ControlValues) -> tuple[str, str]:
        """Name the controls whose values differ between this result and the current one."""
        controls = [
            control for control in current_values if current_values[control] != self.control_values[control]
        ]
        if not controls:
            return DEFAULT_CAPTIONS
        pinned_caption, current_caption = (
            " · ".join(_describe_value(control, values[control]) for control in controls)
            for values in (self.control_values, current_values)
        )
        return pinned_caption, current_caption

    def to_view(self, current_values: ControlValues) -> ComparisonView:
        return ComparisonView(
            view=player.serialize_view(self.view), captions=self.get_captions(current_values)
        )


def _describe_value(control: Any, value: Any) -> str:
    choice_labels = {choice: label for label, choice in getattr(control, "choices", ())}
    if isinstance(value, list):
        text = ", ".join(choice_labels.get(item) or Path(item).name for item in value)
    elif isinstance(value, bool):
        text = "on" if value else "off"
    else:
        text = choice_labels.get(value) or ("" if value is None else str(value))
    return f"{control.label}: {text or 'none'}"
