"""The Locate tab."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import gradio as gr
import numpy as np

from avdemo.core.task_options import MAX_TEXT_LENGTH
from avdemo.errors import InputError
from avdemo.features.base import concatenate_features
from avdemo.results.comparison import write_side_by_side
from avdemo.runners import RunnerKind
from avdemo.tasks.localization.export import create_draw_callback
from avdemo.tasks.localization.model import Method
from avdemo.tasks.localization.pipeline import CustomModel, LocalizationPipeline
from avdemo.tasks.localization.result import Localization
from avdemo.tasks.localization.sound_spans import describe_localization, find_sound_spans
from avdemo.ui import player, session_files
from avdemo.ui.clip_panel import ClipPanel
from avdemo.ui.jobs import JobContext
from avdemo.ui.selection import ClipSelection
from avdemo.ui.source_view import SourceViewBuilder
from avdemo.ui.tab_controller import TabController, TabState
from avdemo.ui.view import ViewSettings
from avdemo.visualization.overlay import Look
from avdemo.visualization.source_colors import ColorAssigner

METHOD_LABELS = {Method.hear_the_flow: "Hear The Flow", Method.lvs: "LVS (no flow)"}
CUSTOM_METHOD = "custom"
SWITCH_CHOICES = [("Synchrony", "synchrony"), ("Text narrows the sound", "narrow")]
ANALYSIS_STATUS = "Watching and listening"
PREVIEW_SECONDS = 1  # that are analysed first, in a clip longer than MIN_PREVIEW_CLIP_SECONDS
MIN_PREVIEW_CLIP_SECONDS = 8


@dataclass
class LocalizationTabState(TabState):
    pipeline: LocalizationPipeline | None = None
    # The preview, the whole clip and its exports share it, so that a source keeps its color.
    color_assigner: ColorAssigner = field(default_factory=ColorAssigner)


def build_locate_tab(tab: gr.Tab, panel: ClipPanel, model: CustomModel | None = None) -> TabController:
    controller = TabController(tab, panel, "locate", LocalizationTabState())
    with gr.Row(elem_classes="settings", equal_height=True):
        prompt = gr.Textbox(
            label="Prompt",
            placeholder="Or name a thing to find, such as a dog",
            max_lines=1,
            max_length=MAX_TEXT_LENGTH,
            container=False,
            scale=4,
            elem_classes="text-input",
            min_width=260,
        )
        locate_button, compare_button = controller.add_buttons("Locate", "Compare")
    with gr.Row(elem_classes="settings"):
        choices = [(label, str(method)) for method, label in METHOD_LABELS.items()]
        if model:
            choices.append(("Yours", CUSTOM_METHOD))
        method = gr.Radio(
            choices,
            value=choices[0][1],
            label="Method",
            container=False,
            scale=0,
            min_width=405 if model else 305,
        )
        switches = gr.CheckboxGroup(
            SWITCH_CHOICES, value=["synchrony"], label="Switches", container=False, min_width=300
        )
    controller.add_player("Overlay, maps and boxes", has_overlay_controls=True)
    controller.add_runner_menus(RunnerKind.sound_model)
    controller.add_model_card("locate")
    controller.bind_analysis(
        partial(_run_localization, model),
        [prompt, method, switches, *panel.inputs],
        [locate_button.click, prompt.submit],
        textbox=prompt,
        get_suggested_text=lambda selection: selection.prompt,
    )
    controller.bind_comparison(
        compare_button, _export_comparison, (method, str(Method.hear_the_flow), str(Method.lvs))
    )
    controller.bind_export(_export_result)
    return controller


def _run_localization(
    model: CustomModel | None,
    job: JobContext,
    state: LocalizationTabState,
    prompt: str,
    method: str,
    switches: list[str],
    selection: ClipSelection,
    start: str,
    end: str,
) -> None:
    state.pipeline = None
    clip = selection.load_clip(start, end)
    is_custom = method == CUSTOM_METHOD
    try:
        pipeline = LocalizationPipeline.from_arguments(
            job.runtime,
            clip,
            prompt,
            Method.hear_the_flow if is_custom else method,
            custom_model=model if is_custom else None,
            synchrony="synchrony" in switches,
            narrow="narrow" in switches and bool(prompt.strip()),
        )
    except InputError:
        player.show_clip(clip, job)  # a photo is shown while it waits for audio or a prompt
        raise
    state.color_assigner = ColorAssigner()
    if clip.duration > MIN_PREVIEW_CLIP_SECONDS and not pipeline.is_first_chunk_cached():
        _show_preview(pipeline, state.color_assigner, job)
    player.show_clip_until(clip, clip.start + 2 * PREVIEW_SECONDS, job)
    state.pipeline = pipeline
    _stream_chunks(pipeline, state.color_assigner, job)


def _show_preview(pipeline: LocalizationPipeline, color_assigner: ColorAssigner, job: JobContext) -> None:
    """Show the first second's heatmap, before a long clip's first chunks are encoded or it is transcoded."""
    clip = pipeline.clip
    excerpt = replace(clip, end=clip.start + PREVIEW_SECONDS)
    player.show_clip(clip if session_files.has_preview(clip) else excerpt, job)
    job.start_stage(ANALYSIS_STATUS)
    view_builder = SourceViewBuilder(clip, color_assigner, _list_map_names(pipeline))
    for chunk in replace(pipeline, clip=excerpt).iter_chunks():
        job.update_view(**view_builder.add_chunk(chunk))


def _stream_chunks(pipeline: LocalizationPipeline, color_assigner: ColorAssigner, job: JobContext) -> None:
    """Show each chunk when it is ready, so that a long clip can be played from its first seconds."""
    clip = pipeline.clip
    view_builder = SourceViewBuilder(clip, color_assigner, _list_map_names(pipeline))
    progress = job.start_stage(ANALYSIS_STATUS)
    job.update_view(method_label=_get_method_label(pipeline))
    time_chunks = []
    slot_chunks = []
    for chunk in pipeline.iter_chunks():
        player.show_clip_until(clip, chunk.times[-1], job)
        time_chunks.append(chunk.times)
        slot_chunks.append(chunk.slots)
        job.update_view(**view_builder.add_chunk(chunk))
        progress(float(chunk.times[-1] - clip.start) / (clip.duration or 1))
    player.show_clip_until(clip, clip.end, job)
    slots = concatenate_features(slot_chunks)
    spans = find_sound_spans(np.concatenate(time_chunks), slots, clip.end)
    description = describe_localization(spans, slots.presence.max(1), pipeline.prompt, pipeline.narrow)
    job.update_view(status=description)


def _uses_synchrony(pipeline: LocalizationPipeline) -> bool:
    return pipeline.synchrony and pipeline.uses_audio


def _list_map_names(pipeline: LocalizationPipeline) -> list[str]:
    """Return the intermediate maps of the cues that `pipeline` uses."""
    if pipeline.custom_model:
        return []
    is_used = {
        "appearance": True,
        "flow_attention": pipeline.method is Method.hear_the_flow,
        "synchrony": _uses_synchrony(pipeline),
        "trimap": True,
    }
    return [name for name in is_used if is_used[name]]


def _get_method_label(pipeline: LocalizationPipeline) -> str:
    if pipeline.custom_model:
        return pipeline.method_name
    if not pipeline.uses_audio:
        return "Text prompt"
    parts = [METHOD_LABELS[pipeline.method]]
    if _uses_synchrony(pipeline):
        parts.append("synchrony")
    if pipeline.prompt:
        parts.append("prompt")
    return " + ".join(parts)


def _collect_result(
    job: JobContext, state: LocalizationTabState, settings: ViewSettings
) -> tuple[Localization, Look]:
    if not state.pipeline:
        raise InputError("There is nothing to export yet; locate a sound first.")
    result = state.pipeline.run(job.start_stage("Collecting the maps"))
    # Export may have started a new analysis. The player also drops a selection that its result lacks.
    has_source = any(source.label == settings["source"] for source in result.sources)
    has_map = settings["intermediate_map"] in _list_map_names(state.pipeline)
    return result, Look(
        tuple(settings["layers"]),
        settings["opacity"],
        settings["threshold"],
        source=settings["source"] if has_source else None,
        intermediate_map=settings["intermediate_map"] if has_map else None,
        colors=state.color_assigner.colors,
    )


def _export_result(job: JobContext, state: LocalizationTabState, settings: ViewSettings) -> list[Path]:
    result, look = _collect_result(job, state, settings)
    paths = result.save(session_files.create_output_directory(), look, progress=job.start_stage("Exporting"))
    job.update_view(status=f"{result.describe()} The export is below.")
    return paths


def _export_comparison(
    job: JobContext, states: Sequence[LocalizationTabState], captions: Sequence[str], settings: ViewSettings
) -> Path:
    sides = [_collect_result(job, state, settings) for state in states]
    draws = [create_draw_callback(result, look) for result, look in sides]
    progress = job.start_stage("Exporting the comparison")
    return write_side_by_side(
        session_files.create_output_directory(), sides[0][0].clip, draws, captions, progress
    )
