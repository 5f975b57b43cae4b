"""Options shared by the page's Gradio event listeners."""

import json
from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr
from gradio.components import Component
from gradio.events import Dependency

HIDDEN_EVENT_OPTIONS: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
WAIT_FOR_SESSION_SCRIPT = (
    "while (!window.avdemoSession) await new Promise((resolve) => setTimeout(resolve, 10));"
)

type Trigger = Callable[..., Dependency]


def create_listener_options(
    context_input: Component, inputs: Sequence[Component] = (), prelude: str = ""
) -> dict[str, Any]:
    """Return the options of a listener whose function takes the JSON of a PageContext, then `inputs`.

    `prelude` is JavaScript that runs first, and may change `values`, the array of the values of `inputs`.
    """
    statements = [WAIT_FOR_SESSION_SCRIPT, prelude]
    for index, component in enumerate(inputs):
        if isinstance(component, gr.Textbox):
            statements.append(f'values[{index}] ??= "";')  # null until its tab is mounted
        elif isinstance(component, gr.Slider):
            # Its number field can be empty or out of range until Gradio clamps it on blur.
            minimum = json.dumps(component.minimum)
            maximum = json.dumps(component.maximum)
            statements.append(f"values[{index}] = Math.min(Math.max(values[{index}], {minimum}), {maximum});")
    result = f"[window.avdemoSession.serialize(), ...values.slice(0, {len(inputs)})]"
    return {
        "inputs": [context_input, *inputs],
        "js": f"async (_, ...values) => {{ {' '.join(statements)} return {result}; }}",
        "concurrency_limit": None,  # handlers return at once; jobs wait in JOB_QUEUE
        "trigger_mode": "multiple",
        **HIDDEN_EVENT_OPTIONS,
    }


def get_commit_trigger(component: Component) -> Any:
    """Return the event at which a control's value is applied, whether set by mouse or by keyboard."""
    return getattr(component, "blur" if isinstance(component, gr.Textbox) else "change")
