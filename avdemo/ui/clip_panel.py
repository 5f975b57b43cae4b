"""The clip panel, which feeds every tab: uploads, webcam, examples, other audio, and in and out points."""

import json
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr
from gradio.components import Component
from gradio.utils import get_upload_folder

from avdemo.errors import InputError
from avdemo.media.files import SUFFIXES
from avdemo.runtime import Runtime
from avdemo.ui.clip_card import describe_selection, format_track_label, render_card, render_example_buttons
from avdemo.ui.events import HIDDEN_EVENT_OPTIONS, Trigger, create_listener_options
from avdemo.ui.examples import ExampleEntry
from avdemo.ui.limits import LIMITS
from avdemo.ui.player import read_browser_file
from avdemo.ui.selection import ClipSelection, replace_audio
from avdemo.ui.sessions import PageContext, Session, open_session
from avdemo.ui.uploads import add_uploads, filter_directory_uploads, parse_upload, select_uploads

type Updates = dict[Any, Any]
type SelectionChange = Callable[[Session, str, Any], None]
"""Takes the session, the name of the open tab, and the value of its control or else the event's data."""


class TabSubscription(NamedTuple):
    """How a tab uses the selection. `TabController.bind_analysis` documents the fields."""

    tab: gr.Tab
    textbox: gr.Textbox | None
    get_suggested_text: Callable[[ClipSelection], str]
    accepts_audio_only: bool
    ignores_selection: bool
    accumulates_uploads: bool


class ClipPanel:
    """A tab includes `inputs` in its inputs, and receives the ClipSelection and the In and Out texts."""

    def __init__(
        self, page: gr.Blocks, tab_names: Iterable[str], examples: list[ExampleEntry], runtime: Runtime
    ) -> None:
        self.runtime = runtime
        self._page = page
        self._examples = examples
        self._subscriptions: dict[str, TabSubscription] = {}
        self._controls: dict[Component, None] = {}
        self.context_input = gr.Textbox(visible=False)
        self.selection_input = gr.State()  # a placeholder; TabController passes the session's selection
        # A change of its signal makes a tab check its inputs. Inside a tab, a state also changes on mount.
        self._signals = {name: gr.State("") for name in tab_names}
        settings = {
            "maxFileCount": LIMITS.max_file_count,
            "maxFileBytes": LIMITS.max_upload_bytes,
            "suffixes": sorted(SUFFIXES),
        }
        scripts = [read_browser_file(name) for name in ("webcam.js", "uploader.js")]
        self._uploader = gr.HTML(
            read_browser_file("uploader.html"),
            js_on_load="\n".join([f"const SETTINGS = {json.dumps(settings)};", *scripts]),
            apply_default_css=False,
            elem_id="uploader",
        )
        with gr.Group():
            self._card = gr.HTML(
                js_on_load=read_browser_file("suggestions.js"), apply_default_css=False, elem_id="clip-card"
            )
            with gr.Row():
                self._start_textbox = gr.Textbox(label="In", placeholder="0:00", max_lines=1, min_width=80)
                self._end_textbox = gr.Textbox(label="Out", placeholder="the end", max_lines=1, min_width=80)
            self._audio_track = gr.Dropdown(
                label="Audio track",
                filterable=False,
                interactive=True,
                visible="hidden",
                elem_id="audio-track",
            )
        with gr.Row(elem_classes="settings"):
            self._swap_button = gr.UploadButton("Swap the sound", size="md", min_width=120, elem_id="swap")
            self._restore_button = gr.Button("Its own sound", size="md", min_width=120, interactive=False)
        self._clear_button = gr.Button("Clear the selection", size="md", interactive=False)
        self._example_buttons = gr.HTML(
            js_on_load=read_browser_file("examples.js"),
            apply_default_css=False,
            elem_id="examples",
        )
        self.inputs: list[Component] = [self.selection_input, self._start_textbox, self._end_textbox]

    def subscribe_tab(self, subscription: TabSubscription) -> Trigger:
        """Return a trigger for when the tab is open and the selection or the span may have changed."""
        tab_name = str(subscription.tab.label)
        self._subscriptions[tab_name] = subscription
        return self._signals[tab_name].change

    def register_controls(self, inputs: Sequence[Component]) -> list[Component]:
        """Have a page load restore the values of `inputs`; return those that are not the panel's."""
        controls = [component for component in inputs if component not in self.inputs]
        self._controls.update(dict.fromkeys(controls))
        return controls

    def get_tab_name(self, context: PageContext) -> str:
        return context.tab_name if context.tab_name in self._signals else next(iter(self._signals))

    def add_listeners(self, tabs: gr.Tabs) -> None:
        """Add the listeners, once every tab has subscribed."""
        self._page.load(js=f"() => {{ {read_browser_file('session.js')} }}", **HIDDEN_EVENT_OPTIONS)
        restore_event = self._restore_on_load(tabs)
        self._add_listener(restore_event.then, prelude="window.avdemoSession.isRestored = true;")
        for index, (tab_name, subscription) in enumerate(self._subscriptions.items()):
            # Gradio selects the first tab on mount, which must not replace the tab from before a reload.
            condition = "true" if index else "window.avdemoSession.isRestored"
            prelude = f"if ({condition}) window.avdemoTabName = {json.dumps(tab_name)};"
            self._add_listener(subscription.tab.select, prelude=prelude)
        for textbox in self._start_textbox, self._end_textbox:
            self._add_listener(textbox.submit)
            self._add_listener(textbox.blur)
        self._add_listener(self._example_buttons.example_selected, self._select_example)
        self._add_listener(self._uploader.uploaded, self._select_uploads)
        self._add_listener(self._clear_button.click, lambda session, *_: session.set_selection(None))
        self._add_listener(self._swap_button.upload, _swap_audio, self._swap_button)
        self._add_listener(
            self._restore_button.click, lambda session, name, _: _swap_audio(session, name, None)
        )
        # Preprocessing would check the value against choices that Gradio forgets when it restarts.
        self._add_listener(self._audio_track.input, _select_audio_track, self._audio_track, preprocess=False)

    def _restore_on_load(self, tabs: gr.Tabs) -> Any:
        controls = [self._start_textbox, self._end_textbox, *self._controls]

        def restore_controls(request: gr.Request, context_json: str) -> Updates:
            session, context = open_session(context_json, request)
            updates: Updates = {tabs: gr.Tabs(selected=context.tab_name) if context.tab_name else gr.skip()}
            for control in controls:
                if control in session.control_values:
                    updates[control] = _filter_existing_files(control, session.control_values[control])
            return updates

        options = create_listener_options(self.context_input)
        return self._page.load(restore_controls, outputs=[tabs, *controls], **options)

    def _add_listener(
        self,
        trigger: Trigger,
        change: SelectionChange | None = None,
        control: Component | None = None,
        prelude: str = "",
        **options: Any,
    ) -> None:
        """Apply `change`, update the panel and signal the open tab, all in one round trip."""
        textboxes = [
            subscription.textbox for subscription in self._subscriptions.values() if subscription.textbox
        ]
        inputs: list[Component] = [
            self._start_textbox,
            self._end_textbox,
            *textboxes,
            *([control] if control else []),
        ]

        def handle_event(
            request: gr.Request, event: gr.EventData, context_json: str, *values: Any
        ) -> Updates:
            session, context = open_session(context_json, request)
            tab_name = self.get_tab_name(context)
            if not (change or context.is_restored):
                return {self._card: gr.skip()}
            with session.lock:
                session.control_values.update(zip(inputs, values, strict=True))
                updates: Updates = {self._signals[tab_name]: uuid.uuid4().hex}
                if change:
                    updates |= self._apply_change(change, session, tab_name, values[-1] if control else event)
                elif self._has_span(session) and not (session.selection or session.lost_selection_name):
                    session.selection = session.get_selection(tab_name)  # the span refers to this example
                return (
                    updates
                    | self._suggest_text(session, tab_name)
                    | self._get_panel_updates(session, tab_name)
                )

        outputs = [
            self._card,
            self._start_textbox,
            self._end_textbox,
            self._audio_track,
            self._restore_button,
        ]
        outputs += [self._clear_button, self._example_buttons, *textboxes, *self._signals.values()]
        listener_options = create_listener_options(self.context_input, inputs, prelude)
        trigger(handle_event, outputs=outputs, **listener_options, **options)

    def _has_span(self, session: Session) -> bool:
        return bool(session.control_values[self._start_textbox] or session.control_values[self._end_textbox])

    def _apply_change(self, change: SelectionChange, session: Session, tab_name: str, value: Any) -> Updates:
        """A refused change keeps the selection. A new clip clears the in and out points."""
        previous_path = session.get_selection(tab_name).path
        session.selection_error = ""
        try:
            change(session, tab_name, value)
        except InputError as error:
            session.selection_error = "\n".join(filter(None, (session.selection_error, str(error))))
            return {}
        if session.selection and session.selection.path == previous_path:
            return {}
        cleared_span: Updates = {self._start_textbox: "", self._end_textbox: ""}
        session.control_values.update(cleared_span)
        return cleared_span

    def _select_example(self, session: Session, tab_name: str, event: gr.EventData) -> None:
        session.set_selection(self._examples[event.index].selection)

    def _select_uploads(self, session: Session, tab_name: str, event: gr.EventData) -> None:
        upload_directory = Path(get_upload_folder())
        uploads = [parse_upload(file["path"], file["name"], upload_directory) for file in event.files]
        if event.is_directory:
            uploads = filter_directory_uploads(uploads)
        subscription = self._subscriptions[tab_name]
        current = session.get_selection(tab_name)
        is_collection = current.upload_name and (current.batch_paths or session.upload_tab_name == tab_name)
        if subscription.accumulates_uploads and is_collection:
            selection, errors = add_uploads(uploads, current)
        else:
            is_standalone = (
                subscription.accepts_audio_only or subscription.accumulates_uploads or event.is_directory
            )
            has_clip = not (is_standalone or session.lost_selection_name)
            selection, errors = select_uploads(uploads, current if has_clip else None)
        session.set_selection(selection)
        session.upload_tab_name = tab_name
        session.selection_error = "\n".join(errors)

    def _suggest_text(self, session: Session, tab_name: str) -> Updates:
        """Give the tab a new selection's suggestion. Text that the user typed is never cleared."""
        subscription = self._subscriptions[tab_name]
        version, previous_suggestion = session.suggestions.get(tab_name, (None, ""))
        if not subscription.textbox or version == session.selection_version or session.lost_selection_name:
            return {}
        suggestion = subscription.get_suggested_text(session.get_selection(tab_name))
        session.suggestions[tab_name] = session.selection_version, suggestion
        is_typed = (session.control_values[subscription.textbox] or "") not in ("", previous_suggestion)
        if is_typed and not (suggestion and session.selection):
            return {}
        session.control_values[subscription.textbox] = suggestion
        return {subscription.textbox: suggestion}

    def _get_panel_updates(self, session: Session, tab_name: str) -> Updates:
        selection = session.get_selection(tab_name)
        selection_name = selection.name if session.selection else session.lost_selection_name
        updates: Updates = {
            self._audio_track: gr.update(visible="hidden"),
            self._restore_button: gr.update(
                interactive=selection.audio_path is not None and bool(selection_name)
            ),
            self._clear_button: gr.update(interactive=bool(selection_name)),
            self._example_buttons: render_example_buttons(self._examples, tab_name, self.runtime.features),
        }
        try:
            _check_selection_exists(session)
            clip = selection.probe_clip()
        except InputError as error:
            return updates | {
                self._card: render_card(selection_name, error=session.selection_error, note=str(error))
            }
        if len(clip.audio_tracks) > 1:
            tracks = [(format_track_label(track), track.number) for track in clip.audio_tracks]
            updates[self._audio_track] = gr.update(choices=tracks, value=clip.audio_track, visible=True)
        metadata = describe_selection(selection, clip)
        card = render_card(
            selection_name,
            [text for name, text in selection.suggestions if name == tab_name],
            error=session.selection_error,
            name=selection.name,
            metadata=metadata,
            note=selection.note,
            credit=selection.credit,
        )
        return updates | {self._card: card}


def _check_selection_exists(session: Session) -> None:
    if session.lost_selection_name:
        raise InputError(session.describe_lost_selection())


def _swap_audio(session: Session, tab_name: str, audio_path: str | None) -> None:
    _check_selection_exists(session)
    session.set_selection(replace_audio(session.get_selection(tab_name), audio_path))


def _select_audio_track(session: Session, tab_name: str, audio_track: int) -> None:
    _check_selection_exists(session)
    selection = replace(session.get_selection(tab_name), audio_track=audio_track)
    selection.probe_clip()
    session.selection = selection


def _filter_existing_files(control: Component, value: Any) -> Any:
    """Return the value to restore, without uploads that have been evicted."""
    if isinstance(control, gr.File) and isinstance(value, list):
        return [str(path) for path in value if Path(path).exists()] or None
    return value
