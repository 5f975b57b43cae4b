"""Builds the page: the clip panel, the tabs and the endpoints."""

from collections.abc import Callable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import gradio as gr

from avdemo.errors import InputError
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.ui.clip_panel import ClipPanel
from avdemo.ui.endpoints import add_endpoints
from avdemo.ui.examples import list_examples, list_local_clips
from avdemo.ui.player import read_browser_file
from avdemo.ui.tab_controller import TabController

# By label. Each is imported on use, takes the gr.Tab and the ClipPanel, and returns a TabController.
TAB_BUILDERS = {
    "Locate": "avdemo.ui.tabs.localization:build_locate_tab",
    "Moments": "avdemo.ui.tabs.grounding:build_moments_tab",
    "Foley": "avdemo.ui.tabs.foley:build_foley_tab",
    "Emotion": "avdemo.ui.tabs.emotion:build_emotion_tab",
    "Match": "avdemo.ui.tabs.matching:build_match_tab",
    "Cluster": "avdemo.ui.tabs.clustering:build_cluster_tab",
    "360°": "avdemo.ui.tabs.spatial:build_sphere_tab",
    "Curiosity": "avdemo.ui.tabs.curiosity:build_curiosity_tab",
}
THEME = gr.themes.Base(
    primary_hue="orange", neutral_hue="zinc", radius_size="lg", font=["system-ui", "sans-serif"]
).set(
    body_background_fill="*neutral_50",
    button_primary_background_fill="*primary_700",
    button_primary_background_fill_hover="*primary_800",
    button_primary_background_fill_dark="*primary_700",
    button_primary_background_fill_hover_dark="*primary_800",
)


def build_app(
    clips: Sequence[Path] = (),
    model: Callable[..., Any] | None = None,
    runtime: Runtime | None = None,
    tab_names: Sequence[str] = tuple(TAB_BUILDERS),
) -> tuple[gr.Blocks, dict[str, TabController]]:
    """Return the page, and each tab's controller by label.

    Args:
        clips: Files that are listed before the examples.
        model: A custom localizer, which becomes a further method in Locate.
        runtime: Used by every tab and endpoint.
        tab_names: The labels of the tabs to build, in order.
    """
    if not tab_names or not set(tab_names) <= TAB_BUILDERS.keys():
        raise InputError(f"tab_names must be some of {', '.join(TAB_BUILDERS)}, got {list(tab_names)}.")
    runtime = resolve_runtime(runtime)
    controllers = {}
    with gr.Blocks(title="avdemo", analytics_enabled=False, fill_width=True) as page:
        gr.HTML(
            read_browser_file("header.html"),
            js_on_load=read_browser_file("presenter.js"),
            apply_default_css=False,
            elem_id="header",
        )
        with gr.Row(elem_id="columns"):
            with gr.Column(scale=0, min_width=320, elem_id="clip-panel"):
                panel = ClipPanel(
                    page, tab_names, list_local_clips(clips) + list_examples(include_missing=True), runtime
                )
            with gr.Column(min_width=300, elem_id="tasks"), gr.Tabs() as tab_bar:
                for name in tab_names:
                    build_tab = resolve_name(TAB_BUILDERS[name])
                    options = {"model": model} if name == "Locate" else {}
                    with gr.Tab(name, id=name) as tab:
                        controllers[name] = build_tab(tab, panel, **options)
        panel.add_listeners(tab_bar)
        add_endpoints(runtime)
    return page, controllers
