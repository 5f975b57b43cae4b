"""The Moments tab."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import gradio as gr

from avdemo.errors import InputError
from avdemo.features.events import DEFAULT_SENSITIVITY
from avdemo.features.keyframes import load_keyframes
from avdemo.media import Clip, MediaType, load
from avdemo.progress import Progress, ignore_progress
from avdemo.results.comparison import write_stacked_figures
from avdemo.runners import RunnerKind
from avdemo.tasks.events.pipeline import split_events
from avdemo.tasks.events.result import Events
from avdemo.tasks.grounding.example_search import ExampleImage
from avdemo.tasks.grounding.model import Method
from avdemo.tasks.grounding.moment import Modality
from avdemo.tasks.grounding.pipeline import find_moments
from avdemo.tasks.grounding.result import Moments
from avdemo.tasks.grounding.search import DEFAULT_METHOD, MomentSearch
from avdemo.ui import player, session_files
from avdemo.ui.chapter_view import create_events_view
from avdemo.ui.clip_panel import ClipPanel
from avdemo.ui.jobs import JobContext
from avdemo.ui.moments_batch import BatchResults, ClipSearch, is_batch, search_batch, show_batch_result
from avdemo.ui.moments_view import METHOD_LABELS, create_moments_view, summarize_moments
from avdemo.ui.selection import ClipSelection
from avdemo.ui.tab_controller import TabController, TabState, Work
from avdemo.ui.view import View, ViewSettings

STAGE_LABELS = {
    Modality.picture: "Looking",
    Modality.sound: "Listening",
    Modality.speech: "Writing down what is said",
}
READ_PLAYHEAD_SCRIPT = (
    "values[0] = String(document.querySelector('#moments-player .player-host').getPlayheadTime());"
)


@dataclass
class MomentsTabState(TabState):
    events: Events | None = None
    moments: Moments | None = None
    is_search_incomplete: bool = False  # `moments` lacks some of the requested modalities
    player_clip: Clip | None = None
    batch: BatchResults | None = None  # if several files were searched; `moments` is then the shown file's

    def clear_results(self) -> None:
        self.moments = None
        self.batch = None
        self.is_search_incomplete = False


def build_moments_tab(tab: gr.Tab, panel: ClipPanel) -> TabController:
    controller = TabController(tab, panel, "moments", MomentsTabState())
    with gr.Row(elem_classes="settings", equal_height=True):
        query = gr.Textbox(
            label="Query",
            placeholder="Describe what is seen, heard or said, such as the dog jumps into the pool",
            max_lines=1,
            container=False,
            scale=6,
            elem_classes="text-input",
            min_width=260,
        )
        find_button, compare_button = controller.add_buttons("Find", "Compare")
    video_player = controller.add_player("Reel, moments and chapters")
    with gr.Row(elem_classes="settings"):
        frame_button = gr.Button("Search by this frame", size="md")
        photo_button = gr.UploadButton("Search by a photo", size="md", elem_id="example-photo")
        playhead = gr.Textbox(visible=False)
    with gr.Row(equal_height=True):
        modality_names = [str(modality) for modality in Modality]
        modalities = gr.CheckboxGroup(
            [(name.title(), name) for name in modality_names],
            value=modality_names,
            label="Search",
            min_width=335,
        )
        method_choices = [(label, str(method)) for method, label in METHOD_LABELS.items()]
        method = gr.Radio(method_choices, value=str(DEFAULT_METHOD), label="Method", min_width=425)
        sensitivity = gr.Slider(0, 1, DEFAULT_SENSITIVITY, step=0.05, label="More chapters", min_width=250)
        spoken_titles = gr.Checkbox(label="Spoken titles", min_width=140)
        speakers = gr.Checkbox(label="Speakers in long videos", min_width=200)
    controller.add_runner_menus(RunnerKind.speech_model, RunnerKind.sound_model)
    controller.add_model_card("moments")

    inputs = [query, modalities, method, sensitivity, spoken_titles, speakers, *panel.inputs]
    triggers = [find_button.click, query.submit]
    controller.bind_analysis(
        _run_search, inputs, triggers, textbox=query, get_suggested_text=lambda selection: selection.query
    )
    controller.bind_job(
        _search_by_frame, [playhead, *panel.inputs], [frame_button.click], prelude=READ_PLAYHEAD_SCRIPT
    )
    controller.bind_job(_search_by_photo, [photo_button, *panel.inputs], [photo_button.upload])
    controller.bind_event_job(video_player.card_selected, _plan_playback)
    method_pair = (method, str(Method.eatr), str(Method.moment_detr))
    controller.bind_comparison(compare_button, _export_comparison, method_pair)
    controller.bind_export(_export_results)
    return controller


def _run_search(
    job: JobContext,
    state: MomentsTabState,
    query: str,
    modalities: list[str],
    method: str,
    sensitivity: float,
    has_spoken_titles: bool,
    requires_speakers: bool,
    selection: ClipSelection,
    start: str,
    end: str,
) -> None:
    runtime = job.runtime
    previous = state.events
    state.clear_results()
    state.events = None
    if query and is_batch(selection):

        def search_clip(clip: Clip, progress: Progress) -> Moments:
            return find_moments(
                clip,
                query,
                senses=modalities,
                method=method,
                speakers=requires_speakers,
                progress=progress,
                runtime=runtime,
            )

        _search_files(job, state, selection, search_clip)
        return
    clip = selection.load_clip(start, end)
    is_video = clip.media_type is MediaType.video
    create_search = partial(MomentSearch.from_arguments, runtime, clip, query, modalities, method)
    state.player_clip = clip
    titles = "speech" if has_spoken_titles else "picture"
    if previous and (previous.clip, previous.sensitivity, previous.titles) == (clip, sensitivity, titles):
        state.events = previous
    elif query:
        _show_previews(job, create_search())
    player.show_clip(clip, job)
    if is_video and not state.events:
        load_keyframes(runtime.features, clip, progress=job.start_stage("Watching"))
        progress = job.start_stage(STAGE_LABELS[Modality.speech]) if has_spoken_titles else ignore_progress
        state.events = split_events(
            clip, sensitivity=sensitivity, titles=titles, progress=progress, runtime=runtime
        )
    events_view = create_events_view(state.events) if state.events else View()
    job.update_view(**events_view)
    if state.events and not query:
        job.update_view(status=f"{state.events.describe()} Type what to find, and press Enter.")
        return

    def start_stage(modality: Modality) -> Progress:
        prefix = f"{summarize_moments(state.moments)} " if state.moments and state.moments.moments else ""
        return job.start_stage(prefix + STAGE_LABELS[modality])

    search = create_search()

    def show_result(result: Moments) -> None:
        state.moments = result
        keyframes = load_keyframes(runtime.features, clip) if is_video else None
        job.update_view(**create_moments_view(result, keyframes, list(events_view.get("tracks") or [])))

    state.is_search_incomplete = True
    for result in search.iter_results(start_stage):
        show_result(result)
    state.is_search_incomplete = False
    if result.lines and search.needs_speakers(requires_speakers or None):
        progress = job.start_stage(f"{summarize_moments(result)} Finding who speaks")
        show_result(search.add_speakers(result, progress))


def _show_previews(job: JobContext, search: MomentSearch) -> None:
    """Show the matches in a long clip as it is read. Their ranks and spans may still change."""
    for result in search.iter_previews(job.start_stage("Searching")):
        if result.moments:
            player.show_clip_until(search.clip, result.clip.end, job)
            is_video = result.clip.media_type is MediaType.video
            keyframes = load_keyframes(job.runtime.features, result.clip) if is_video else None
            view = create_moments_view(result, keyframes, [])
            job.update_view(**view | {"status": f"So far, {view['status']}"})


def _search_files(
    job: JobContext, state: MomentsTabState, selection: ClipSelection, search_clip: ClipSearch
) -> None:
    state.events = None
    state.batch = search_batch(job, selection, search_clip)
    _show_file(job, state, state.batch.cards[0]["clip_index"] if state.batch.cards else 0)


def _show_file(job: JobContext, state: MomentsTabState, index: int) -> None:
    if not (state.batch and 0 <= index < len(state.batch.results)):
        raise InputError("That file is no longer among the results; press Find.")
    state.moments = state.batch.results[index]
    state.player_clip = state.moments.clip
    show_batch_result(job, state.batch, index)


def _plan_playback(view: View, card: dict[str, float]) -> tuple[Work, View]:
    """Return the job that loads a clicked card's file and plays its span."""

    def play_card(job: JobContext, state: MomentsTabState) -> None:
        index = int(card["index"])
        _show_file(job, state, index)
        span = (float(card["start"]), float(card["end"]))
        job.update_view(selected_tile={"index": index, "click_id": uuid.uuid4().hex, "span": span})

    return play_card, view


def _search_by_frame(
    job: JobContext, state: MomentsTabState, playhead: str, selection: ClipSelection, start: str, end: str
) -> None:
    clip = state.player_clip
    if not (clip and clip.media_type is MediaType.video):
        raise InputError("There is no frame to search by; choose a video.")
    example = replace(clip, start=max(min(float(playhead), clip.end - 1 / clip.fps), clip.start))
    _search_by_example(job, state, example, selection, start, end)


def _search_by_photo(
    job: JobContext, state: MomentsTabState, path: str, selection: ClipSelection, start: str, end: str
) -> None:
    _search_by_example(job, state, load(path), selection, start, end)


def _search_by_example(
    job: JobContext, state: MomentsTabState, example: Clip, selection: ClipSelection, start: str, end: str
) -> None:
    state.clear_results()
    search_clip = partial(ExampleImage.from_clip(example, job.runtime).search_clip, job.runtime)
    if is_batch(selection):
        _search_files(job, state, selection, search_clip)
        return
    clip = selection.load_clip(start, end)
    player.show_clip(clip, job)
    state.moments = search_clip(clip, job.start_stage(STAGE_LABELS[Modality.picture]))
    events_view = create_events_view(state.events) if state.events else View()
    keyframes = load_keyframes(job.runtime.features, clip)
    job.update_view(
        **events_view | create_moments_view(state.moments, keyframes, list(events_view.get("tracks") or []))
    )


def _export_comparison(
    job: JobContext, states: Sequence[MomentsTabState], captions: Sequence[str], view_settings: ViewSettings
) -> Path:
    results = [result for state in states if (result := state.moments or state.events)]
    if len(results) < len(states):
        raise InputError("One side of the comparison has no result; press Find, or close the comparison.")
    return write_stacked_figures(session_files.create_output_directory(), results, captions)


def _export_results(job: JobContext, state: MomentsTabState, view_settings: ViewSettings) -> list[Path]:
    if state.is_search_incomplete:
        raise InputError("The search did not finish, so its moments are incomplete; press Find, then Export.")
    if state.moments:
        summary = summarize_moments(state.moments)
        progress = job.start_stage("Cutting the reel")
        paths = state.moments.save(session_files.create_output_directory(), progress=progress)
    elif state.events:
        summary = state.events.describe()
        paths = []
    else:
        raise InputError("There is nothing to export yet; find a moment first.")
    if state.batch:
        summary = state.batch.describe()
        paths.insert(0, session_files.create_output_directory() / "ranking.csv")
        state.batch.write_ranking(paths[0])
    if state.events:
        event_paths = state.events.save(session_files.create_output_directory())
        paths += [path for path in event_paths if path.stem in ("events", "shots") or path.suffix == ".png"]
    job.update_view(status=f"{summary} The export is below.")
    return paths
