"""A tab's menus of runners, and running its analysis on the selected ones."""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

from avdemo.runners import RUNNERS, RunnerKind
from avdemo.settings import Settings
from avdemo.ui.jobs import JobContext
from avdemo.ui.limits import LIMITS

DEFAULT_CHOICE = "default"
UNMEASURED_NOTE = "not measured by this project"


def list_choices(kind: RunnerKind, settings: Settings) -> list[tuple[str, str]]:
    """Return labels and values, starting with the server's default. A Space offers only its owner's list."""
    names = [name for offered_kind, name in settings.offered_models if offered_kind is kind]
    if LIMITS.offers_suggested_models:
        names += RUNNERS[kind].suggested_models
    server_model = getattr(settings, kind)
    default_label = f"{server_model} ({UNMEASURED_NOTE})" if server_model else RUNNERS[kind].default_name
    return [
        (default_label, DEFAULT_CHOICE),
        *((f"{name} ({UNMEASURED_NOTE})", name) for name in dict.fromkeys(names)),
    ]


def create_menus(kinds: Sequence[RunnerKind], settings: Settings) -> dict[RunnerKind, gr.Dropdown]:
    """Add a collapsed menu for each kind that has more than one choice."""
    choices = {kind: list_choices(kind, settings) for kind in kinds}
    kinds = [kind for kind in kinds if len(choices[kind]) > 1]
    if not kinds:
        return {}
    with gr.Accordion("Models", open=False), gr.Row():
        return {
            kind: gr.Dropdown(
                choices[kind], value=DEFAULT_CHOICE, label=RUNNERS[kind].title, filterable=False
            )
            for kind in kinds
        }


def run_on_runners(
    work: Callable[..., None], kinds: Sequence[RunnerKind], job: JobContext, state: Any, *values: Any
) -> None:
    """Call `work` with `values`, except the last ones, which are the selected model of each kind."""
    value_count = len(values) - len(kinds)
    selections = zip(kinds, values[value_count:], strict=True)
    names = {str(kind): name for kind, name in selections if name != DEFAULT_CHOICE}
    job.runtime = job.runtime.replace_models(**names)
    for kind, name in names.items():
        job.start_stage(f"Loading {name}, which is downloaded on its first use")
        job.runtime.load_runner(RunnerKind(kind))
    work(job, state, *values[:value_count])
