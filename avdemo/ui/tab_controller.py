"""The parts that every tab has: a player, Stop, Export, and the listeners that start its jobs."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.components import Component
from gradio.events import Dependency

from avdemo.errors import InputError
from avdemo.runners import RunnerKind
from avdemo.ui import player
from avdemo.ui.clip_panel import ClipPanel, TabSubscription
from avdemo.ui.comparison import ComparisonExport
from avdemo.ui.events import Trigger, create_listener_options, get_commit_trigger
from avdemo.ui.jobs import JobContext
from avdemo.ui.model_card import read_model_card
from avdemo.ui.runner_menu import create_menus, run_on_runners
from avdemo.ui.selection import ClipSelection
from avdemo.ui.sessions import Session, open_session
from avdemo.ui.tab_jobs import TabJobs
from avdemo.ui.view import View
from avdemo.visualization.overlay import Look

UPDATE_INTERVAL_SECONDS = 0.15
BUTTON_CLASSES = {"Stop": "stop-job", "Compare": "compare"}  # by which the presenter's keys find them
FIRST_UPDATE_DELAY_SECONDS = 0.1  # so that a short job's first view is its result

type Work = Callable[..., None]
"""Takes a JobContext, the session's TabState, and the values of its inputs."""


@dataclass
class TabState:
    """The base class of one session's results in a tab. An export gets a shallow copy."""


class TabController:
    """Call the `add_` methods while laying out the tab's controls, and then the `bind_` methods."""

    def __init__(self, tab: gr.Tab, panel: ClipPanel, name: str, initial_state: TabState) -> None:
        self._tab = tab
        self._tab_name = str(tab.label)
        self._panel = panel
        self._name = name
        self._initial_state = initial_state
        self._runner_menus: dict[RunnerKind, gr.Dropdown] = {}
        self._export_comparison: ComparisonExport | None = None

    @property
    def uses_selection(self) -> bool:
        return not self._subscription.ignores_selection

    def add_buttons(self, *labels: str) -> list[gr.Button]:
        """Add the tab's buttons, the first as the primary one, then Stop and Export; return the former."""
        *tab_buttons, stop_button, self._export_button = (
            gr.Button(
                label,
                variant="secondary" if index else "primary",
                size="md",
                min_width=max(80, 8 * len(label) + 40),
                elem_classes=BUTTON_CLASSES.get(label),
            )
            for index, label in enumerate([*labels, "Stop", "Export"])
        )

        def stop_jobs(request: gr.Request, context_json: str) -> None:
            session, _ = open_session(context_json, request)
            self._get_jobs(session).stop_jobs()

        stop_button.click(stop_jobs, **self._create_options())
        return tab_buttons

    def add_player(
        self,
        export_caption: str,
        *,
        has_overlay_controls: bool = False,
        empty_text: str = "No match",
        overlay_style: Look = Look(),
    ) -> gr.HTML:
        """Add the player, and return it for its events.

        Args:
            export_caption: Shown before the download links.
            has_overlay_controls: Show the overlay's layer buttons and sliders instead of the result cards.
            empty_text: Shown if `result_cards` is empty.
            overlay_style: The overlay's initial layers, opacity and threshold.
        """
        self._player = player.create_player(
            self._name, export_caption, has_overlay_controls, empty_text, overlay_style
        )
        return self._player

    def add_runner_menus(self, *kinds: RunnerKind) -> None:
        """Let the user select the models that the analysis runs on."""
        self._runner_menus = create_menus(kinds, self._panel.runtime.settings)

    def add_model_card(self, name: str) -> None:
        """Add the Summary and Results sections of assets/model-cards/NAME.md, collapsed."""
        with gr.Accordion("How it works", open=False):
            gr.Markdown(read_model_card(name), elem_classes="model-card")

    def bind_analysis(
        self,
        work: Work,
        inputs: list[Component],
        triggers: Iterable[Trigger],
        *,
        textbox: gr.Textbox | None = None,
        get_suggested_text: Callable[[ClipSelection], str] | None = None,
        accepts_audio_only: bool = False,
        ignores_selection: bool = False,
        accumulates_uploads: bool = False,
    ) -> None:
        """Make `work` the tab's analysis, which runs whenever the tab is open and `inputs` have changed.

        Args:
            work: The job's function.
            inputs: The tab's controls, usually followed by `ClipPanel.inputs`.
            triggers: Events, such as a button's click, that run it even for unchanged inputs.
            textbox: Gets the suggested text of each new selection.
            get_suggested_text: Returns that text. By default it is empty.
            accepts_audio_only: An audio file dropped on this tab becomes the clip, not the clip's audio.
            ignores_selection: A new selection does not run the analysis again.
            accumulates_uploads: Files dropped on this tab are added to the earlier uploads.
        """
        inputs = [*inputs, *self._runner_menus.values()]
        self._analysis = partial(run_on_runners, work, list(self._runner_menus))
        self._analysis_inputs = inputs
        self._subscription = TabSubscription(
            self._tab,
            textbox,
            get_suggested_text or (lambda selection: ""),
            accepts_audio_only,
            ignores_selection,
            accumulates_uploads,
        )
        controls = self._panel.register_controls(inputs)

        def run_analysis(request: gr.Request, context_json: str, *values: Any, force: bool = True) -> None:
            session, context = open_session(context_json, request)
            is_open = context.is_restored and self._panel.get_tab_name(context) == self._tab_name
            if force or is_open:
                with session.lock:
                    self._start_analysis(session, values, force)

        def apply_changes(request: gr.Request, context_json: str, *values: Any) -> None:
            run_analysis(request, context_json, *values, force=False)

        listener_options = self._create_options(inputs) | {"trigger_mode": "always_last"}
        change_triggers = [self._panel.subscribe_tab(self._subscription), *map(get_commit_trigger, controls)]
        self._stream_after(gr.on(change_triggers, apply_changes, **listener_options))
        for trigger in triggers:
            self._stream_after(trigger(run_analysis, **listener_options))

    def bind_job(
        self,
        work: Work,
        inputs: list[Component],
        triggers: Iterable[Trigger],
        *,
        get_initial_view: Callable[[View], View] | None = None,
        prelude: str = "",
    ) -> None:
        """Run `work` at each trigger, replacing the tab's job. Unlike an analysis, it is never paused.

        `get_initial_view` takes the current view, and returns the part that the new job starts with.
        `prelude` is JavaScript that may change `values`; see `create_listener_options`.
        """
        self._panel.register_controls(inputs)

        def start_job(request: gr.Request, context_json: str, *values: Any) -> None:
            session, _ = open_session(context_json, request)
            with session.lock:
                tab_jobs = self._get_jobs(session)
                arguments = self._read_inputs(session, inputs, values)
                self._pause_other_tabs(session)
                initial_view = get_initial_view(tab_jobs.get_result_view()) if get_initial_view else View()
                tab_jobs.start_job(partial(_call_work, work, tab_jobs, arguments), initial_view)

        for trigger in triggers:
            self._stream_after(trigger(start_job, **self._create_options(inputs, prelude)))

    def bind_event_job(
        self, trigger: Trigger, plan_job: Callable[[View, Any], tuple[Work, View] | None]
    ) -> None:
        """Run a job for an event of the player, replacing the tab's job. Events may arrive out of order.

        `plan_job` takes the current view and the event's data. It returns the job's function and its initial
        view, or None to ignore the event.
        """

        def start_job(request: gr.Request, event: gr.EventData, context_json: str) -> None:
            session, _ = open_session(context_json, request)
            with session.lock:
                tab_jobs = self._get_jobs(session)
                if planned_job := plan_job(tab_jobs.get_result_view(), event._data):
                    work, initial_view = planned_job
                    self._pause_other_tabs(session)
                    tab_jobs.start_job(partial(_call_work, work, tab_jobs, []), initial_view)

        async def start_and_stream(
            request: gr.Request, event: gr.EventData, context_json: str
        ) -> AsyncIterator[dict[str, str]]:
            """One listener does both, which saves a round trip."""
            await asyncio.to_thread(start_job, request, event, context_json)
            await asyncio.sleep(FIRST_UPDATE_DELAY_SECONDS)
            async for view in self._stream_views(request, context_json):
                yield view

        trigger(start_and_stream, outputs=self._player, **self._create_options())

    def bind_edit(self, trigger: Trigger, change: Callable[[Any, gr.EventData], View | None]) -> Dependency:
        """Call `change` with the TabState and the event, outside the job queue; it returns view changes."""

        def apply_edit(request: gr.Request, event: gr.EventData, context_json: str) -> dict[str, str]:
            session, _ = open_session(context_json, request)
            with session.lock:
                tab_jobs = self._get_jobs(session)
                tab_jobs.apply_edit(lambda state: change(state, event))
                return _serialize_view(time.time_ns(), tab_jobs.get_view())

        serial_options = {"concurrency_id": "edits", "concurrency_limit": 1}
        return trigger(apply_edit, outputs=self._player, **self._create_options() | serial_options)

    def bind_comparison(
        self, button: gr.Button, export: ComparisonExport, pair: tuple[Component, Any, Any] | None = None
    ) -> None:
        """Make `button` pin the result beside later ones, which Export then also saves through `export`.

        `pair` is a control with the values of a method and its baseline. The button selects the other one.
        """
        self._export_comparison = export

        def pin_result(request: gr.Request, context_json: str) -> dict[Component, Any]:
            session, _ = open_session(context_json, request)
            with session.lock:
                tab_jobs = self._get_jobs(session)
                if not tab_jobs.pin_result():
                    gr.Info("There is no finished result to compare yet.")
                    return {self._player: gr.skip()}
                updates: dict[Component, Any] = {
                    self._player: _serialize_view(time.time_ns(), tab_jobs.get_view())
                }
                if pair:
                    control, method, baseline = pair
                    updates[control] = method if tab_jobs.control_values[control] == baseline else baseline
                return updates

        def unpin_result(request: gr.Request, context_json: str) -> dict[str, str]:
            session, _ = open_session(context_json, request)
            tab_jobs = self._get_jobs(session)
            tab_jobs.pinned_result = None
            return _serialize_view(time.time_ns(), tab_jobs.get_view())

        button.click(pin_result, outputs=[self._player, *(pair or ())[:1]], **self._create_options())
        self._player.comparison_closed(unpin_result, outputs=self._player, **self._create_options())

    def bind_export(self, save: Callable[..., Iterable[Path]], inputs: Sequence[Component] = ()) -> None:
        """Bind the Export button, after `bind_analysis`.

        `save` takes a JobContext, a copy of the TabState, the ViewSettings and the values of `inputs`.
        """

        def start_export(request: gr.Request, context_json: str, settings_json: str, *values: Any) -> None:
            session, _ = open_session(context_json, request)
            with session.lock:
                # The event of a field that lost the focus to this button may arrive after this one.
                self._start_analysis(session, values[len(inputs) :], force=False)
                arguments = [
                    json.loads(settings_json),
                    *self._read_inputs(session, inputs, values[: len(inputs)]),
                ]
                tab_jobs = self._get_jobs(session)
                pinned = tab_jobs.pinned_result
                captions = pinned.get_captions(tab_jobs.control_values) if pinned else None

                def save_files(job: JobContext, state: TabState) -> Iterator[Path]:
                    if pinned and captions and self._export_comparison:
                        yield self._export_comparison(job, (pinned.state, state), captions, arguments[0])
                    yield from save(job, state, *arguments)

                tab_jobs.start_export(save_files, (arguments, captions))

        def store_values(request: gr.Request, context_json: str, *values: Any) -> None:
            session, context = open_session(context_json, request)
            if context.is_restored:
                self._read_inputs(session, inputs, values)

        host_selector = f"#{self._name}-player .player-host"
        prelude = f"values[0] = JSON.stringify(document.querySelector('{host_selector}').viewSettings);"
        export_inputs = [gr.Textbox(visible=False), *inputs, *self._analysis_inputs]
        self._stream_after(
            self._export_button.click(start_export, **self._create_options(export_inputs, prelude))
        )
        controls = self._panel.register_controls(inputs)
        if controls:
            gr.on([*map(get_commit_trigger, controls)], store_values, **self._create_options(inputs))

    def warm_cache(self, selection: ClipSelection, job: JobContext) -> None:
        """Run the analysis of `selection` with the default settings, without a browser."""
        overrides: dict[Component | None, object] = {
            self._panel.selection_input: selection,
            self._subscription.textbox: self._subscription.get_suggested_text(selection),
        }
        arguments = [overrides.get(component, component.value) for component in self._analysis_inputs]
        self._analysis(job, deepcopy(self._initial_state), *arguments)

    def _create_options(self, inputs: Sequence[Component] = (), prelude: str = "") -> dict[str, Any]:
        return create_listener_options(self._panel.context_input, inputs, prelude)

    def _get_jobs(self, session: Session) -> TabJobs[TabState]:
        if self._tab_name not in session.tabs:
            session.tabs.setdefault(
                self._tab_name, TabJobs(deepcopy(self._initial_state), self._panel.runtime, session.client)
            )
        return session.tabs[self._tab_name]

    def _read_inputs(self, session: Session, inputs: Sequence[Component], values: Sequence[Any]) -> list[Any]:
        """Store `values` for the next page load, and return them with the session's selection filled in."""
        session.control_values.update(zip(inputs, values, strict=True))
        selection = session.get_selection(self._tab_name)
        return [
            selection if component is self._panel.selection_input else value
            for component, value in zip(inputs, values, strict=True)
        ]

    def _start_analysis(self, session: Session, values: Sequence[Any], force: bool) -> None:
        tab_jobs = self._get_jobs(session)
        arguments = self._read_inputs(session, self._analysis_inputs, values)
        control_values = dict(zip(self._analysis_inputs, arguments, strict=True))
        if any(control_values.get(key) != tab_jobs.control_values.get(key) for key in self._panel.inputs):
            tab_jobs.pinned_result = None
        tab_jobs.control_values = control_values
        work = partial(_call_work, self._analysis, tab_jobs, arguments)
        if self._subscription.ignores_selection:
            is_started = tab_jobs.start_analysis(work, arguments, self._tab_name, force)
        else:
            if session.lost_selection_name:
                work = partial(_raise_input_error, session.describe_lost_selection())
            source_name = session.get_selection(self._tab_name).name
            is_started = tab_jobs.start_analysis(
                work, (session.selection_version, arguments), source_name, force
            )
        if is_started:
            self._pause_other_tabs(session)

    def _pause_other_tabs(self, session: Session) -> None:
        for tab_name, tab_jobs in session.tabs.items():
            if tab_name != self._tab_name:
                tab_jobs.pause_analysis()

    def _stream_after(self, dependency: Dependency) -> None:
        dependency.then(self._stream_views, outputs=self._player, **self._create_options())

    async def _stream_views(self, request: gr.Request, context_json: str) -> AsyncIterator[dict[str, str]]:
        """Yield the tab's view at each change, until its jobs end or a newer stream replaces this one.

        A session's newest stream stays open for the jobs of other tabs too, so that Gradio detects a lost
        connection and reloads the page.
        """
        session, _ = open_session(context_json, request)
        tab_jobs = self._get_jobs(session)
        tab_jobs.stream_count += 1
        session.stream_count += 1
        tab_stream_number = tab_jobs.stream_count
        session_stream_number = session.stream_count
        previous_view = None
        while tab_jobs.stream_count == tab_stream_number:
            is_newest = session.stream_count == session_stream_number
            has_active_jobs = bool(session.get_active_jobs() if is_newest else tab_jobs.get_active_jobs())
            timestamp_ns = time.time_ns()
            view = tab_jobs.get_view()
            if view != previous_view:
                yield _serialize_view(timestamp_ns, view)
                previous_view = view
            if not has_active_jobs:
                return
            await asyncio.sleep(UPDATE_INTERVAL_SECONDS)


def _call_work(work: Work, tab_jobs: TabJobs[TabState], arguments: list[Any], job: JobContext) -> None:
    work(job, tab_jobs.state, *arguments)


def _raise_input_error(message: str, job: JobContext) -> None:
    raise InputError(message)


def _serialize_view(timestamp_ns: int, view: View) -> dict[str, str]:
    """The player ignores an older revision; Gradio resends a generator's last value when it ends."""
    return player.serialize_view(view | {"revision": timestamp_ns // 1000})
