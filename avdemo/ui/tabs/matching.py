"""The Match tab."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import gradio as gr
import numpy as np

from avdemo.errors import InputError
from avdemo.features.audio import WINDOW_HOP_SECONDS
from avdemo.media import Clip, MediaType, load
from avdemo.media.retiming import OffsetSegment
from avdemo.tasks.matching.pipeline import check_match
from avdemo.tasks.matching.result import Match
from avdemo.tasks.matching.retrieval import Matches, match_clips
from avdemo.ui import player, session_files
from avdemo.ui.clip_panel import ClipPanel
from avdemo.ui.jobs import JobContext
from avdemo.ui.limits import LIMITS
from avdemo.ui.selection import ClipSelection
from avdemo.ui.tab_controller import TabController, TabState
from avdemo.ui.view import MatchMatrix, MatrixHeader, Take, Track, View, ViewSettings
from avdemo.visualization.figure import ACCENT_COLOR, MUTED_COLOR

MAX_MATRIX_CLIPS = 20  # a larger matrix is illegible
CURVE_TRACK_HEIGHT = 56  # pixels
MIN_LAG_PLOT_SCALE = 0.1  # lower bound of the plot's y range, so that a low peak is not stretched to the top
SUGGESTED_TAKE_INDEX = 1
HINT = "**Swap the sound** to pair this picture with any sound. Drop several clips to compare them all."


@dataclass
class MatchTabState(TabState):
    result: Match | None = None
    matches: Matches | None = None
    selected_pair: tuple[int, int] | None = None  # the clip indices of the selected cell's audio and video


def build_match_tab(tab: gr.Tab, panel: ClipPanel) -> TabController:
    controller = TabController(tab, panel, "match", MatchTabState())
    with gr.Row(elem_classes="settings", equal_height=True):
        with gr.Column(scale=6, min_width=260, elem_classes="hint"):
            gr.Markdown(HINT)
        (check_button,) = controller.add_buttons("Check")
    video_player = controller.add_player("Corrected video and figures", empty_text="The verdict appears here")
    controller.add_model_card("match")

    controller.bind_analysis(_check_selection, panel.inputs, [check_button.click])
    pair_selected = controller.bind_edit(video_player.pair_selected, _select_pair)
    controller.bind_job(_check_pair, [], [pair_selected.success], get_initial_view=_keep_matrix)
    controller.bind_export(_export_result)
    return controller


def _check_selection(
    job: JobContext, state: MatchTabState, selection: ClipSelection, start: str, end: str
) -> None:
    state.result = None
    state.matches = None
    clip = selection.load_clip(start, end)
    player.show_clip(clip, job)
    matrix_summary = ""
    if selection.batch_paths:
        matches = _compare_batch(selection, job)
        matrix_summary = matches.describe()
        if len(selection.batch_paths) > MAX_MATRIX_CLIPS:
            matrix_summary += f" Only the first {MAX_MATRIX_CLIPS} files are compared."
        job.update_view(match_matrix=_build_matrix_view(matches), status=matrix_summary)
        state.matches = matches
        if not (clip.has_frames and clip.has_audio):
            return
    _check_clip(job, state, clip, matrix_summary)


def _compare_batch(selection: ClipSelection, job: JobContext) -> Matches:
    """The clips are named as on the user's machine, since the server's paths are content hashes."""
    matches = match_clips(
        selection.batch_paths[:MAX_MATRIX_CLIPS],
        progress=job.start_stage("Comparing the clips"),
        runtime=job.runtime,
    )
    names = [*selection.get_batch_names()[:MAX_MATRIX_CLIPS]]
    return replace(matches, clip_set=replace(matches.clip_set, names=names))


def _keep_matrix(view: View) -> View:
    return {"match_matrix": view["match_matrix"]} if "match_matrix" in view else {}


def _select_pair(state: MatchTabState, event: gr.EventData) -> None:
    state.selected_pair = int(event.audio_index), int(event.video_index)


def _check_pair(job: JobContext, state: MatchTabState) -> None:
    state.result = None
    if not (
        state.matches
        and state.selected_pair
        and {*state.selected_pair} <= state.matches.clip_set.clips.keys()
    ):
        raise InputError("That pair is no longer in the matrix; choose another.")
    clip_set = state.matches.clip_set
    job.update_view(match_matrix=job.view["match_matrix"] | {"selected_pair": state.selected_pair})
    audio_clip, video_clip = (clip_set.clips[index] for index in state.selected_pair)
    audio_name, video_name = (clip_set.names[index] for index in state.selected_pair)
    clip = (
        video_clip if audio_clip is video_clip else load(video_clip.path, audio_clip.path, end=audio_clip.end)
    )
    LIMITS.check_duration(clip.name, clip.duration)
    player.show_clip(clip, job)
    _check_clip(job, state, clip, f"The sound is from {audio_name}, and the picture from {video_name}.")


def _check_clip(job: JobContext, state: MatchTabState, clip: Clip, status_suffix: str) -> None:
    result = check_match(clip, progress=job.start_stage("Watching and listening"), runtime=job.runtime)
    is_video = clip.media_type is MediaType.video
    window_starts = (result.times - WINDOW_HOP_SECONDS / 2).clip(clip.start)
    audible_maps = result.maps * result.audible[:, None, None]
    view: View = {
        "prediction": {
            "title": result.headline,
            "bars": [("Belongs", ACCENT_COLOR, result.displayed_probability, None)],
            "notes": [*filter(None, [result.describe_offset(), result.describe_voice()])] if is_video else [],
        },
        "tracks": _build_tracks(result),
        "overlay": player.create_heatmap_overlay(window_starts, audible_maps, clip.end),
        "method_label": "Objects that Sound",
        "status": f"{result.describe()} {status_suffix}".strip(),
    }
    if is_video:
        view |= _build_lag_view(result, job.view)
    job.update_view(**view)
    state.result = result


def _build_tracks(result: Match) -> list[Track]:
    times = np.r_[result.clip.start, result.times, result.clip.end]
    points = np.column_stack([times, np.pad(result.curve, 1, "edge")])
    bins = np.array_split(points, min(len(points), player.MAX_CURVE_POINTS))
    curve = np.round([bin_points.mean(0) for bin_points in bins], 2).tolist()
    mismatched_spans = [(*span, "Dubbed or off screen", True) for span in result.foreign]
    return [
        {"label": "Belongs", "height": CURVE_TRACK_HEIGHT, "lines": [(ACCENT_COLOR, curve)]},
        player.create_span_track("Foreign", mismatched_spans, is_playable=True),
        *_build_offset_tracks(result),
    ]


def _build_offset_tracks(result: Match) -> list[Track]:
    """Plot a varying offset above or below a line at 0, and give its values in a track of spans."""
    if not result.segments:
        return []
    points = _list_offset_points(result.segments)
    value_range = min(points[:, 1].min(), 0), max(points[:, 1].max(), 0)
    points[:, 1] = np.interp(points[:, 1], value_range, (0, 1))
    zero = float(np.interp(0, value_range, (0, 1)))
    lines = [
        (MUTED_COLOR, [(result.clip.start, zero), (result.clip.end, zero)]),
        (ACCENT_COLOR, points.round(3).tolist()),
    ]
    spans = [
        (start, end, " to ".join(dict.fromkeys(f"{offset:+.2f} s" for offset in offsets)), False)
        for start, end, *offsets in result.segments
    ]
    return [
        {"label": "Offset", "height": CURVE_TRACK_HEIGHT, "lines": lines},
        player.create_span_track("Late by", spans, is_playable=True),
    ]


def _list_offset_points(segments: Sequence[OffsetSegment]) -> np.ndarray:
    """Return the (time, offset) of both ends of each segment."""
    knots = np.array(segments)
    return np.column_stack([knots[:, :2].ravel(), knots[:, 2:].ravel()])


def _build_suggested_takes(result: Match, view: View) -> list[Take]:
    """Return the take at SUGGESTED_TAKE_INDEX: a varying correction, or the best candidate if unsure."""
    if segments := result.varying_correction:
        label = "Corrected"
        title = "The sound follows the offset over time, as Export saves it"
    elif offset := result.candidate_offset:
        segments = (OffsetSegment(result.clip.start, result.clip.end, offset, offset),)
        label = f"Try {abs(offset):.2f} s {'earlier' if offset > 0 else 'later'}"
        title = "Play the best candidate. Export saves it while it is selected."
    else:
        return []
    lag_curve = (_list_offset_points(segments) - [view["video_offset"], 0]).tolist()
    return [{"label": label, "title": title, "audio_url": view["video_url"], "lag_curve": lag_curve}]


def _build_lag_view(result: Match, view: View) -> View:
    scores = result.by_lag / max(result.by_lag.max(), MIN_LAG_PLOT_SCALE)
    return {
        "lag_scores": {
            "max_lag": result.lags[-1].item(),
            "scores": scores.round(3).tolist(),
            "selected_lag": 0 if result.segments else result.correction,
        },
        "takes": [
            {"label": "As it is", "title": "The clip's own timing"},
            *_build_suggested_takes(result, view),
            {
                "label": "",
                "title": "The sound moved, as Export saves it",
                "audio_url": view["video_url"],
                "is_shifted": True,
            },
        ],
    }


def _build_matrix_view(matches: Matches) -> MatchMatrix:
    clip_set = matches.clip_set
    headers: dict[int, MatrixHeader] = {
        index: {
            "index": index,
            "title": clip_set.names[index],
            "image_url": player.publish_image(embedding.thumbnail),
        }
        for index, embedding in zip(clip_set.clips, clip_set.embeddings, strict=True)
    }
    return {
        "rows": [headers[index] for index in matches.sounds],
        "columns": [headers[index] for index in matches.pictures],
        "probabilities": matches.matrix.round(5).tolist(),
    }


def _select_export_offset(result: Match, view_settings: ViewSettings) -> float | None:
    """None stands for the result's varying correction."""
    lag = float(view_settings.get("lag_seconds", 0))
    is_suggestion_selected = view_settings.get("selected_take_index") == SUGGESTED_TAKE_INDEX
    if result.varying_correction and (is_suggestion_selected or not lag):
        return None
    return (is_suggestion_selected and result.candidate_offset) or lag


def _export_result(job: JobContext, state: MatchTabState, view_settings: ViewSettings) -> list[Path]:
    described_result = state.result or state.matches
    if not described_result:
        raise InputError("There is nothing to export yet; check a clip first.")
    progress = job.start_stage("Exporting")
    paths: list[Path] = []
    if state.result:
        offset = _select_export_offset(state.result, view_settings)
        paths += state.result.save(session_files.create_output_directory(), offset, progress)
    if state.matches:
        # The download list is flat, so a second result.json would collide with the first.
        listed_names = {path.name for path in paths}
        paths += [
            path
            for path in state.matches.save(session_files.create_output_directory())
            if path.name not in listed_names
        ]
    job.update_view(status=f"{described_result.describe()} The export is below.")
    return paths
