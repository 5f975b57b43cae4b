"""The view: everything that the server sends to the player in `browser/player.js`.

Times are seconds on the source file's clock, and URLs are relative to the app's root.
"""

from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

type Points = Sequence[Sequence[float]]
"""Each is a time and a value from 0 to 1."""


class Overlay(TypedDict):
    """Locates the heatmaps and flow that `player.OverlayWriter` wrote."""

    url: str  # of the directory of chunks
    chunk_seconds: int
    last_chunk_index: int
    end_time: float
    heatmap_size: Sequence[int]  # width and height
    flow_size: Sequence[int]
    slot_count: int  # of sources in a frame; 0 if the heatmaps have no sources


class SourceEntry(TypedDict):
    """A source of Locate. The overlay's chunks refer to it by its index in `View.sources`."""

    label: str
    color: str  # "#rrggbb"
    active_seconds: float
    in_view_seconds: float
    # Each is a start time, and the activity and the presence as a hexadecimal digit for each time bin.
    segments: Sequence[tuple[float, str, str]]


class Track(TypedDict, total=False):
    """A row of the timeline."""

    label: str
    spans: Sequence[Sequence[Any]]  # see `player.create_span_track`
    curve: Points  # drawn as a filled area
    lines: Sequence[Sequence[Any]]  # each is a color and Points
    height: int  # pixels
    is_playable: bool  # a click plays the span
    is_erasable: bool  # a click or drag sends the event `segments_toggled`; only on the last track


class Card(TypedDict, total=False):
    """A thumbnail with a caption. A click plays its span."""

    span: tuple[float, float]
    image_url: str | None
    title: str
    badge: str
    text: str
    clip_index: (
        int  # of one of several files; a click then sends the event `card_selected`, and plays nothing
    )
    is_key: bool  # only in `segment_cards`, as is `is_erased`
    is_erased: bool


class Prediction(TypedDict):
    title: str
    notes: Sequence[str]
    bars: Sequence[Sequence[Any]]  # each is a label, a color, a probability, and the previous one or None


class PersonEntry(TypedDict):
    """A person of Emotion. A click on their button or face sends the event `person_selected`."""

    name: str
    title: str  # of the button
    color: str
    is_selected: bool
    faces: Sequence[Sequence[Any]]  # each is a start, an end, a box in fractions, a caption and a color


class Take(TypedDict, total=False):
    """Alternative audio for the video."""

    label: str
    title: str
    image_url: str | None  # its spectrogram
    audio_url: str | None  # None plays the video's audio
    is_shifted: bool  # it is the video's audio, advanced by the selected lag
    lag_curve: Points  # it is the video's audio, advanced by this lag at each time of the video element


class CueEditor(TypedDict):
    """Foley's cues. An edit sends the event `cues_edited`, which is a `foley_view.CueEdit`."""

    result_id: str  # of the analysis; an edit of an earlier one is ignored
    edit_number: int  # of the last edit that `cues` answers
    cues: Sequence[dict[str, Any]]  # each has `id`, `is_suggestion` and the fields of a `Cue`
    detected_cues: Sequence[dict[str, Any]]  # before any edit
    classes: Sequence[str]  # that the engine supports
    ambience_classes: Sequence[str]


class LagScores(TypedDict):
    max_lag: float  # seconds
    scores: Sequence[float]  # from 0 to 1, evenly spaced from -max_lag to max_lag
    selected_lag: float


class MatrixHeader(TypedDict):
    index: int  # of the clip
    title: str
    image_url: str | None


class MatchMatrix(TypedDict):
    """Audio (rows) against video (columns). A click on a cell sends the event `pair_selected`."""

    rows: Sequence[MatrixHeader]
    columns: Sequence[MatrixHeader]
    probabilities: Sequence[Sequence[float]]
    selected_pair: NotRequired[tuple[int, int]]  # the clip indices of the audio and the video


class ClusterTile(TypedDict):
    index: int  # of the clip
    column: int
    row: int
    cluster: int
    image_url: str | None
    title: str


class ClusterLegendEntry(TypedDict):
    name: str
    color: str  # "#rrggbb"
    count: int
    tooltip: str


class ClusterMap(TypedDict):
    """A click on a tile sends the event `tile_selected`."""

    size: Sequence[int]  # column count and row count
    tiles: Sequence[ClusterTile]
    clusters: Sequence[ClusterLegendEntry]


class SelectedTile(TypedDict):
    index: int  # of the clip
    click_id: str  # playback starts whenever it changes to a non-empty value
    span: NotRequired[tuple[float, float]]  # that is played; by default the whole clip


class ClusterRound(TypedDict):
    overlap: Sequence[Sequence[int]]  # clip counts, by video cluster and audio cluster
    agreement: float


class SphereWindow(TypedDict):
    start: float
    end: float
    viewpoints: Sequence[Sequence[Any]]  # each is an azimuth, an elevation, and a source's name or None
    match_percentages: Sequence[Any]  # by yaw angle, audio viewpoint and video viewpoint


class SphereView(TypedDict):
    """A 360° clip, whose overlay is periodic and whose take is AmbiX. Angles are in degrees."""

    title: str
    correction_yaw: int
    alignment_probabilities: Sequence[float]  # at evenly spaced yaw angles from -180
    inverse_covariance: Sequence[Sequence[float]]  # (4, 4), for the MVDR beam
    sources: Sequence[Sequence[Any]]  # each is an azimuth, an elevation and a name
    windows: Sequence[SphereWindow]


class Plot(TypedDict):
    title: str
    frame_count: int
    series: Sequence[Sequence[Any]]  # see `visualization.learning_curves.Series`
    notes: dict[str, str]  # for the legend, by series name


class Charts(TypedDict):
    caption: str
    plots: Sequence[Plot]


class DownloadLink(TypedDict):
    name: str
    url: str


class DownloadGroup(TypedDict):
    caption: str  # if empty, the player's `export_caption`
    files: Sequence[DownloadLink]


class ComparisonView(TypedDict):
    """The pinned side of a comparison. Its close button sends the event `comparison_closed`."""

    view: dict[str, str]  # from `player.serialize_view`
    captions: Sequence[str]  # of the pinned and the current side


class View(TypedDict, total=False):
    # The clip, which `player.show_clip` sets
    video_url: str
    video_offset: float  # the source time at which the video file starts
    source_id: str  # a new video with the same `source_id` and `start` keeps the playhead
    start: float
    end: float
    fps: float
    aspect_ratio: float
    is_stacked: bool  # a top-bottom stereo panorama, of which the top half is shown

    # The result
    overlay: Overlay
    sources: Sequence[SourceEntry]  # in order of first appearance; their tracks replace `tracks`
    source_bin_seconds: float  # the duration of a time bin in their `segments`
    intermediate_maps: dict[str, Overlay]  # by their names in `MAP_SCALES`
    tracks: Sequence[Track] | None
    result_cards: Sequence[Card]
    chapter_cards: Sequence[Card]
    segment_cards: Sequence[Card]  # their erase buttons send the event `segments_toggled`
    similarity_image_url: str | None  # both of its axes are the clip's time
    prediction: Prediction
    people: Sequence[PersonEntry]
    takes: Sequence[Take]
    cue_editor: CueEditor
    latest_edit_number: int  # that the server has received; an edit with a lower one is ignored
    lag_scores: LagScores
    match_matrix: MatchMatrix
    cluster_map: ClusterMap
    selected_tile: SelectedTile
    cluster_rounds: Sequence[ClusterRound]
    sphere: SphereView
    charts: Charts
    is_training: bool  # hides everything but `charts`
    comparison: ComparisonView
    method_label: str
    interpretation: str  # how the prompt or query was parsed

    # The job
    status: str
    is_error: bool
    progress: float | None  # from 0 to 1; None once the job has ended
    downloads: Sequence[DownloadGroup]
    revision: int  # increases with time; the player ignores a view older than the one that it shows


class ViewSettings(TypedDict):
    """The player's controls, which an export receives. The first five are fields of `Look`."""

    layers: list[str]
    opacity: float
    threshold: float
    source: str | None
    intermediate_map: str | None
    take_index: NotRequired[int]
    selected_take_index: NotRequired[int]  # unlike `take_index`, also for the original audio
    lag_seconds: NotRequired[float]
    yaw_degrees: NotRequired[float]
