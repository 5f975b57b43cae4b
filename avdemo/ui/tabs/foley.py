"""The Foley tab."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np

from avdemo.core.choices import SEED_COUNT, check_seed
from avdemo.errors import InputError
from avdemo.media import load
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.progress import Progress
from avdemo.results.comparison import write_stacked_figures
from avdemo.tasks.foley.im2wav.sampling import DEFAULT_GUIDANCE, DEFAULT_TEMPERATURE
from avdemo.tasks.foley.mixer import mix_layers
from avdemo.tasks.foley.pipeline import DEFAULT_ENGINE, SoundtrackPlan, create_sampling_options
from avdemo.tasks.foley.result import Engine, Soundtrack, VideoMode
from avdemo.tasks.foley.sample_engine import LibraryEngine
from avdemo.tasks.foley.timeline import DEFAULT_PHOTO_SECONDS, VisualTimeline
from avdemo.ui import foley_view, player, session_files
from avdemo.ui.clip_panel import ClipPanel
from avdemo.ui.events import HIDDEN_EVENT_OPTIONS
from avdemo.ui.foley_takes import TakeFile, write_take
from avdemo.ui.foley_view import CueEdit, EditorCue
from avdemo.ui.jobs import JobContext
from avdemo.ui.limits import LIMITS
from avdemo.ui.selection import ClipSelection
from avdemo.ui.tab_controller import TabController, TabState, Work
from avdemo.ui.view import Take, View, ViewSettings
from avdemo.visualization.spectrogram import Spectrogram

ENGINE_LABELS = {Engine.library: "Library", Engine.im2wav: "Im2Wav"}
TAKE_COUNT = 3
MAX_MULTI_TAKE_SECONDS = 600  # a longer clip gets one take per run


@dataclass(frozen=True)
class FoleyResult:
    """One analysis."""

    detected_plan: SoundtrackPlan
    seeds: list[int]  # of the takes
    directory: Path
    original_views: list[Take]  # of the clip's own audio, if it has any
    result_id: str = field(default_factory=lambda: uuid.uuid4().hex)


@dataclass
class FoleyTabState(TabState):
    result: FoleyResult | None = None
    # By index. These are replaced and never modified, because a pinned result shares them.
    takes: dict[int, TakeFile] = field(default_factory=dict)
    previous_takes: dict[int, TakeFile] = field(default_factory=dict)  # the browser may still be playing one
    edited_cues: tuple[EditorCue, ...] | None = None
    edited_inputs: object = None  # the clips and the prompt, for which `edited_cues` is kept

    def get_editor_cues(self, result: FoleyResult) -> tuple[EditorCue, ...]:
        return (
            foley_view.list_editor_cues(result.detected_plan)
            if self.edited_cues is None
            else self.edited_cues
        )

    def build_plan(self, result: FoleyResult) -> SoundtrackPlan:
        return foley_view.apply_editor_cues(result.detected_plan, self.get_editor_cues(result))


def build_foley_tab(tab: gr.Tab, panel: ClipPanel) -> TabController:
    controller = TabController(tab, panel, "foley", FoleyTabState())
    with gr.Row(elem_classes="settings", equal_height=True):
        prompt = gr.Textbox(
            label="Prompt",
            placeholder="Optional: what to hear, such as rain, add birds, no music",
            max_lines=1,
            container=False,
            scale=6,
            elem_classes="text-input",
            min_width=260,
        )
        generate_button, reseed_button, compare_button = controller.add_buttons(
            "Generate", "New takes", "Compare"
        )
    video_player = controller.add_player("Video, track, cues and credits", empty_text="Nothing to voice")
    with gr.Row(equal_height=True):
        engines = [(label, str(engine)) for engine, label in ENGINE_LABELS.items()]
        engine = gr.Radio(engines, value=str(DEFAULT_ENGINE), label="Engine", min_width=250)
        modes = [("Replace", str(VideoMode.replace_audio)), ("Mix in", str(VideoMode.mix_audio))]
        mode = gr.Radio(
            modes, value=str(VideoMode.replace_audio), label="The exported video's sound", min_width=250
        )
        stems = gr.Checkbox(False, label="Export stems", min_width=140, scale=0, elem_id="foley-stems")
        photo_seconds = gr.Slider(
            1, 30, DEFAULT_PHOTO_SECONDS, step=1, label="Seconds a photo", min_width=250
        )
        seed = gr.Number(0, label="Seed", placeholder="0", precision=0, min_width=100, scale=0)
    with gr.Row(equal_height=True, visible=False) as im2wav_settings:
        guidance = gr.Slider(0, 8, DEFAULT_GUIDANCE, step=0.25, label="Guidance")
        temperature = gr.Slider(0.3, 1.5, DEFAULT_TEMPERATURE, step=0.05, label="Temperature")
        ablations = gr.CheckboxGroup(
            [("Low only", "low_only"), ("No per-frame conditioning", "no_per_frame")],
            value=[],
            label="The paper's ablations",
            min_width=400,
        )
    with gr.Accordion("Your own effects", open=False) as library_settings:
        effects = gr.File(
            label="Sound files, used in place of the library, and any recordings.json with their credits",
            file_count="multiple",
            height=180,
            elem_id="effects",
        )
    controller.add_model_card("foley")

    for trigger in engine.change, tab.select:  # a reload restores `engine` while the tab is not rendered
        trigger(_show_engine_settings, engine, [im2wav_settings, library_settings], **HIDDEN_EVENT_OPTIONS)
    reseed_button.click(_advance_seed, seed, seed, **HIDDEN_EVENT_OPTIONS)
    inputs = [prompt, engine, seed, photo_seconds, guidance, temperature, ablations, effects, *panel.inputs]
    controller.bind_analysis(_generate_takes, inputs, [generate_button.click, prompt.submit], textbox=prompt)
    controller.bind_event_job(video_player.cues_edited, _plan_edit_job)
    controller.bind_comparison(compare_button, _export_comparison)
    controller.bind_export(_export_take, [mode, stems])
    return controller


def _show_engine_settings(engine: str) -> tuple[dict[str, Any], dict[str, Any]]:
    return gr.update(visible=engine == Engine.im2wav), gr.update(visible=engine == Engine.library)


def _advance_seed(seed: int | None) -> int:
    return ((seed or 0) + TAKE_COUNT) % SEED_COUNT


def _generate_takes(
    job: JobContext,
    state: FoleyTabState,
    prompt: str,
    engine: str,
    seed: int | None,
    photo_seconds: float,
    guidance: float,
    temperature: float,
    ablations: list[str] | None,
    effect_paths: list[str] | None,
    selection: ClipSelection,
    start: str,
    end: str,
) -> None:
    state.result = None
    state.takes = {}
    state.previous_takes = {}
    first_seed = seed or 0
    check_seed(first_seed)
    ablations = ablations or []
    sampling = create_sampling_options(
        guidance, temperature, low_only="low_only" in ablations, per_frame="no_per_frame" not in ablations
    )
    clips = [selection.load_clip(start, end), *map(load, selection.extra_photos)]
    timeline = VisualTimeline.from_clips(
        clips, None if selection.audio_path and not selection.extra_photos else photo_seconds
    )
    duration = timeline.end - timeline.start
    LIMITS.check_duration("Showing all the photos", duration)
    LIMITS.check_file_count(len(effect_paths or ()))
    player.show_clip(timeline.clips[0], job, timeline.clips[1:])
    library = effect_paths if effect_paths and engine == Engine.library else None
    plan = SoundtrackPlan.from_timeline(
        timeline,
        engine,
        prompt,
        library,
        progress=job.start_stage("Watching"),
        sampling=sampling,
        runtime=job.runtime,
    )
    inputs = ([(clip.visual_id, clip.start, clip.end) for clip in timeline.clips], plan.prompt)
    if inputs != state.edited_inputs:
        state.edited_cues = None
        state.edited_inputs = inputs
    take_count = TAKE_COUNT if duration <= MAX_MULTI_TAKE_SECONDS else 1
    result = FoleyResult(
        plan,
        seeds=[(first_seed + index) % SEED_COUNT for index in range(take_count)],
        directory=session_files.create_output_directory(),
        original_views=[_build_original_view(timeline)] if timeline.has_audio else [],
    )
    state.result = result
    job.update_view(method_label=ENGINE_LABELS[plan.engine], interpretation=plan.interpretation)
    _show_editor(job, state, result, edit_number=0)
    _render_takes(job, state, result, first_index=0)


def _plan_edit_job(view: View, data: Any) -> tuple[Work, View] | None:
    """An edit of an earlier result is ignored, so that it cannot cancel the analysis which replaces it."""
    edit = foley_view.parse_edit(data)
    is_current = "cue_editor" in view and edit.result_id == view["cue_editor"]["result_id"]
    if not is_current or edit.edit_number <= view.get("latest_edit_number", 0):
        return None
    return partial(_apply_edit, edit=edit), view | {"latest_edit_number": edit.edit_number}


def _apply_edit(job: JobContext, state: FoleyTabState, edit: CueEdit) -> None:
    result = _require_result(state)
    first_index = _clamp_take_index(edit.take_index, result)
    try:
        editor_cues = edit.resolve_cues(result.detected_plan)
        foley_view.apply_editor_cues(result.detected_plan, editor_cues)
        is_edited = editor_cues != foley_view.list_editor_cues(result.detected_plan)
        state.edited_cues = editor_cues if is_edited else None
    finally:  # after a refusal the editor returns to the accepted cues, whose job this one may have cancelled
        _show_editor(job, state, result, edit.edit_number)
        _render_takes(job, state, result, first_index)


def _show_editor(job: JobContext, state: FoleyTabState, result: FoleyResult, edit_number: int) -> None:
    editor_cues = state.get_editor_cues(result)
    job.update_view(
        cue_editor=foley_view.build_editor_view(
            result.detected_plan, editor_cues, result.result_id, edit_number
        )
    )


def _render_takes(job: JobContext, state: FoleyTabState, result: FoleyResult, first_index: int) -> None:
    """Update every take to the current cues, starting with the one that the user hears."""
    plan = state.build_plan(result)
    indices = sorted(range(len(result.seeds)), key=lambda index: index != first_index)
    for index in indices if first_index in state.takes else sorted(indices):
        track = _update_take(state, result, plan, index, job.start_stage(f"Making take {index + 1}"))
        take_views = [
            foley_view.build_take_view(
                f"Take {number}", f"Seed {take.track.seed}", take.spectrogram, take.path
            )
            for number, take in enumerate(state.takes.values(), 1)
        ]
        job.update_view(takes=[*take_views, *result.original_views])
        if index == first_index:
            job.update_view(**foley_view.build_source_view(track, plan))
    job.update_view(status=_describe_result(track, plan))


def _update_take(
    state: FoleyTabState, result: FoleyResult, plan: SoundtrackPlan, index: int, progress: Progress
) -> Soundtrack:
    track = plan.synthesize(result.seeds[index], progress)
    previous = state.takes.get(index)
    path = result.directory / f"{uuid.uuid4().hex[:8]}-take-{index + 1}.wav"  # a new URL, for the browser
    state.takes = state.takes | {index: write_take(track, path, previous)}
    if previous:
        state.previous_takes = state.previous_takes | {index: previous}
    return track


def _describe_result(track: Soundtrack, plan: SoundtrackPlan) -> str:
    """Without `track.interpretation`, which has a line of its own in the player."""
    description = track.describe().replace(track.interpretation, "").strip()
    engine = plan.renderer.engine
    rejections = engine.library.describe_rejections() if isinstance(engine, LibraryEngine) else ""
    return f"{description} {rejections}".strip()


def _build_original_view(timeline: VisualTimeline) -> Take:
    return foley_view.build_take_view("Original", "The clip's own sound", _compute_spectrogram(timeline))


def _compute_spectrogram(timeline: VisualTimeline) -> np.ndarray:
    """The spectrogram image of the clip's original audio."""
    spectrogram = Spectrogram(timeline.sample_count, OUTPUT_SAMPLE_RATE)
    for block in mix_layers([], timeline.sample_count, timeline.iter_original_audio()):
        spectrogram.add_block(block)
    return spectrogram.render_image()


def _require_result(state: FoleyTabState) -> FoleyResult:
    if state.result is None:
        raise InputError("There is no track yet; generate one first.")
    return state.result


def _clamp_take_index(index: int, result: FoleyResult) -> int:
    return min(max(int(index), 0), len(result.seeds) - 1)


def _export_comparison(
    job: JobContext, states: Sequence[FoleyTabState], captions: Sequence[str], view_settings: ViewSettings
) -> Path:
    tracks = [_synthesize_selected_take(job, state, view_settings)[1] for state in states]
    return write_stacked_figures(session_files.create_output_directory(), tracks, captions)


def _synthesize_selected_take(
    job: JobContext, state: FoleyTabState, view_settings: ViewSettings
) -> tuple[int, Soundtrack]:
    """Return the take's index and its track, which has the current cues even if its file does not yet."""
    result = _require_result(state)
    index = _clamp_take_index(view_settings.get("take_index", 0), result)
    progress = job.start_stage(f"Making take {index + 1}")
    return index, state.build_plan(result).synthesize(result.seeds[index], progress)


def _export_take(
    job: JobContext, state: FoleyTabState, view_settings: ViewSettings, mode: str, stems: bool
) -> list[Path]:
    index, track = _synthesize_selected_take(job, state, view_settings)
    paths = track.save(
        session_files.create_output_directory(),
        video=mode,
        stems=stems,
        progress=job.start_stage("Exporting"),
    )
    job.update_view(status=f"Take {index + 1} is exported below.")
    return paths
