"""The 360° tab."""

from dataclasses import dataclass
from pathlib import Path

import gradio as gr
import numpy as np

from avdemo.errors import InputError
from avdemo.media.ambisonics import AmbisonicTrack, Convention
from avdemo.media.equirectangular import Panorama
from avdemo.runners import RunnerKind
from avdemo.tasks.spatial.pipeline import map_sphere
from avdemo.tasks.spatial.result import Sphere, format_yaw
from avdemo.ui import player, session_files
from avdemo.ui.clip_panel import ClipPanel
from avdemo.ui.jobs import JobContext
from avdemo.ui.selection import ClipSelection
from avdemo.ui.tab_controller import TabController, TabState
from avdemo.ui.view import SphereView, SphereWindow, ViewSettings
from avdemo.visualization.spatial import PANORAMA_STYLE

MAX_SOURCE_TRACKS = 3
MAX_TRACK_LABEL_LENGTH = 9  # characters
HINT = "Click the panorama to look and listen there."


@dataclass
class SphereTabState(TabState):
    result: Sphere | None = None


def build_sphere_tab(tab: gr.Tab, panel: ClipPanel) -> TabController:
    controller = TabController(tab, panel, "sphere", SphereTabState())
    with gr.Row(elem_classes="settings", equal_height=True):
        conventions = [("AmbiX", str(Convention.ambix)), ("FuMa", str(Convention.fuma))]
        convention = gr.Radio(
            conventions,
            value=str(Convention.ambix),
            label="Channels",
            container=False,
            scale=0,
            min_width=200,
        )
        with gr.Column(scale=4, min_width=200, elem_classes="hint"):
            gr.Markdown(HINT)
        (map_button,) = controller.add_buttons("Map")
    controller.add_player(
        "Corrected video and figure", empty_text="The view appears here", overlay_style=PANORAMA_STYLE
    )
    controller.add_runner_menus(RunnerKind.sound_model)
    controller.add_model_card("sphere")

    controller.bind_analysis(_map_clip, [convention, *panel.inputs], [map_button.click])
    controller.bind_export(_export_result)
    return controller


def _map_clip(
    job: JobContext,
    state: SphereTabState,
    convention: str,
    selection: ClipSelection,
    start: str,
    end: str,
) -> None:
    state.result = None
    clip = selection.load_clip(start, end)
    panorama = Panorama.from_clip(clip)
    ambisonic_track = AmbisonicTrack.from_clip(clip, convention)
    player.show_panorama(panorama, job)
    result = map_sphere(
        clip,
        convention=convention,
        progress=job.start_stage("Listening and looking around"),
        runtime=job.runtime,
    )
    audio_path = session_files.get_ambisonic_preview(ambisonic_track, job.start_stage("Preparing the sound"))
    source_tracks = [
        player.create_curve_track(
            source.name.split()[0][:MAX_TRACK_LABEL_LENGTH], result.times, source.activity**2
        )
        for source in result.sources[:MAX_SOURCE_TRACKS]
    ]
    job.update_view(
        sphere=_build_sphere_view(result),
        overlay=player.create_heatmap_overlay(result.times, result.maps, clip.end),
        takes=[{"label": "", "title": "", "audio_url": session_files.get_file_url(audio_path)}],
        tracks=source_tracks or None,
        method_label="AVSA",
        status=result.describe(),
    )
    state.result = result


def _build_sphere_view(result: Sphere) -> SphereView:
    windows: list[SphereWindow] = [
        {
            "start": comparison.start,
            "end": comparison.end,
            "viewpoints": comparison.viewpoints,
            "match_percentages": np.rint(100 * comparison.matches).astype(int).tolist(),
        }
        for comparison in result.comparisons
    ]
    return {
        "title": result.headline,
        "correction_yaw": round(-result.correction),
        "alignment_probabilities": result.lining_up.round(3).tolist(),
        "inverse_covariance": result.inverse_covariance.tolist(),
        "sources": [(source.azimuth, source.elevation, source.name) for source in result.sources],
        "windows": windows,
    }


def _export_result(job: JobContext, state: SphereTabState, view_settings: ViewSettings) -> list[Path]:
    """Export with the slider's yaw, which is what the page shows and plays."""
    result = state.result
    if not result:
        raise InputError("There is nothing to export yet; map a 360° clip first.")
    yaw_degrees = float(view_settings.get("yaw_degrees", 0))
    rotation = 0.0 - yaw_degrees  # unary minus would write -0.0 to result.json
    paths = result.save(session_files.create_output_directory(), rotation, job.start_stage("Exporting"))
    if yaw_degrees:
        outcome = f"turned {format_yaw(yaw_degrees)}"
    elif result.correction:
        outcome = "not turned; press Correct first to line it up"
    else:
        outcome = "not turned"
    job.update_view(status=f"{result.describe()} The export is below, with the sound {outcome}.")
    return paths
