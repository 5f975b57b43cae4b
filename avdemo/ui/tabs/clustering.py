"""The Cluster tab."""

import shutil
import uuid
import zipfile
from dataclasses import dataclass, replace
from pathlib import Path

import gradio as gr

from avdemo.errors import InputError
from avdemo.tasks.clustering.deep_clustering import Method
from avdemo.tasks.clustering.kmeans import Round
from avdemo.tasks.clustering.pipeline import DEFAULT_METHOD, cluster_clips
from avdemo.tasks.clustering.result import Clusters
from avdemo.ui import player, session_files
from avdemo.ui.clip_panel import ClipPanel
from avdemo.ui.jobs import JobContext
from avdemo.ui.limits import LIMITS
from avdemo.ui.selection import ClipSelection
from avdemo.ui.tab_controller import TabController, TabState
from avdemo.ui.view import ClusterLegendEntry, ClusterMap, ClusterRound, ClusterTile, ViewSettings
from avdemo.visualization.cluster_map import get_cluster_color

MAX_DROPDOWN_CLUSTER_COUNT = 40


@dataclass
class ClusterTabState(TabState):
    result: Clusters | None = None
    selected_index: int = 0  # of the clip last clicked on the map


def build_cluster_tab(tab: gr.Tab, panel: ClipPanel) -> TabController:
    controller = TabController(tab, panel, "cluster", ClusterTabState())
    with gr.Row(elem_classes="settings", equal_height=True):
        methods = [(name.upper(), str(name)) for name in Method]
        method = gr.Radio(
            methods, value=str(DEFAULT_METHOD), label="Method", container=False, scale=3, min_width=350
        )
        counts = [(f"{count} clusters", count) for count in range(2, MAX_DROPDOWN_CLUSTER_COUNT + 1)]
        cluster_count = gr.Dropdown(
            [("As many as fit", 0), *counts],
            value=0,
            label="Clusters",
            container=False,
            filterable=False,
            min_width=160,
        )
        (cluster_button,) = controller.add_buttons("Cluster")
    video_player = controller.add_player("Table, map and copies", empty_text="The clusters appear here")
    include_copies = gr.Checkbox(label="Export copies too, in a folder for each cluster", container=False)
    controller.add_model_card("cluster")

    inputs = [method, cluster_count, *panel.inputs]
    controller.bind_analysis(_cluster_selection, inputs, [cluster_button.click], accumulates_uploads=True)
    clip_selected = controller.bind_edit(video_player.tile_selected, _select_clip)
    controller.bind_job(_play_selected_clip, [], [clip_selected.success], get_initial_view=lambda view: view)
    controller.bind_export(_export_result, [include_copies])
    return controller


def _cluster_selection(
    job: JobContext,
    state: ClusterTabState,
    method: str,
    cluster_count: int,
    selection: ClipSelection,
    start: str,
    end: str,
) -> None:
    def show_round(training_round: Round) -> None:
        round_view = ClusterRound(overlap=training_round.overlap.tolist(), agreement=training_round.agreement)
        job.update_view(cluster_rounds=[*job.view.get("cluster_rounds", []), round_view], status="Training")

    state.result = None
    clips = selection.batch_paths or selection.load_clip(start, end)
    progress = job.start_stage(
        "Watching and listening" if selection.batch_paths else "Cutting the video into events"
    )
    result = cluster_clips(
        clips,
        cluster_count or None,
        method=method,
        progress=progress,
        on_round=show_round,
        runtime=job.runtime,
    )
    if not result.is_from_events:  # the server's paths are content hashes
        result = replace(result, clip_set=replace(result.clip_set, names=[*selection.get_batch_names()]))
    job.start_stage("Drawing the map")
    job.update_view(cluster_map=_build_map_view(result), method_label=result.method.upper())
    state.result = result
    _show_clip(job, result, result.clusters[0].members[0])


def _select_clip(state: ClusterTabState, event: gr.EventData) -> None:
    state.selected_index = int(event.index)


def _play_selected_clip(job: JobContext, state: ClusterTabState) -> None:
    if not (state.result and state.selected_index in state.result.clips):
        raise InputError("That clip is no longer on the map; press Cluster.")
    _show_clip(job, state.result, state.selected_index, click_id=uuid.uuid4().hex)


def _show_clip(job: JobContext, result: Clusters, index: int, click_id: str = "") -> None:
    """Load clip `index` into the player, which starts playback whenever `click_id` changes."""
    clip = result.clips[index]
    clip = replace(clip, end=min(clip.end, clip.start + LIMITS.max_clip_seconds))
    player.show_clip(clip, job)
    label = f"{result.get_clip_title(index)} · {result.clusters[result.assignments[index]].name}"
    status = result.describe()
    if len(result.tiles) < len(result.clips):
        status += f" The map shows the {len(result.tiles)} most typical."
    job.update_view(
        selected_tile={"index": index, "click_id": click_id},
        tracks=[player.create_span_track("Clip", [(clip.start, clip.end, label, False)])],
        status=status,
    )


def _build_map_view(result: Clusters) -> ClusterMap:
    tiles: list[ClusterTile] = [
        {
            "index": tile.clip_index,
            "column": tile.column,
            "row": tile.row,
            "cluster": tile.cluster,
            "image_url": player.publish_image(tile.thumbnail),
            "title": result.get_clip_title(tile.clip_index),
        }
        for tile in result.tiles
    ]
    clusters: list[ClusterLegendEntry] = [
        {
            "name": cluster.name,
            "color": get_cluster_color(index),
            "count": len(cluster.members),
            "tooltip": f"{', '.join(cluster.seen)}\n{', '.join(cluster.heard)}".strip(),
        }
        for index, cluster in enumerate(result.clusters)
    ]
    column_count = max(tile.column for tile in result.tiles) + 1
    row_count = max(tile.row for tile in result.tiles) + 1
    return {"size": [column_count, row_count], "tiles": tiles, "clusters": clusters}


def _export_result(
    job: JobContext, state: ClusterTabState, view_settings: ViewSettings, include_copies: bool
) -> list[Path]:
    if not state.result:
        raise InputError("There is nothing to export yet; cluster some clips first.")
    paths = state.result.save(
        session_files.create_output_directory(), include_copies, job.start_stage("Exporting")
    )
    downloads = [_archive_directory(path) if path.is_dir() else path for path in paths]
    job.update_view(status=f"{state.result.describe()} The export is below.")
    return downloads


def _archive_directory(directory: Path) -> Path:
    """Replace `directory` with a ZIP file, uncompressed since the media are compressed already."""
    archive_path = directory.with_suffix(".zip")
    with zipfile.ZipFile(archive_path, "w", strict_timestamps=False) as archive:
        for path in sorted(directory.glob("*/*")):
            archive.write(path, path.relative_to(directory))
    shutil.rmtree(directory)
    return archive_path
