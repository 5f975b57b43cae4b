"""The audio file and spectrogram of a Foley take in the page. After an edit, only what changed is mixed."""

import shutil
import weakref
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from avdemo.core.signal import find_runs
from avdemo.media import overwrite_sound
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.progress import check_cancelled
from avdemo.tasks.foley.mixer import LIMITER_RADIUS_SAMPLES, convert_to_index, mix_layers
from avdemo.tasks.foley.result import Soundtrack, write_track
from avdemo.visualization.spectrogram import IMAGE_WIDTH, WINDOW_SAMPLES, Spectrogram


@dataclass(frozen=True, eq=False)
class TakeFile:
    """The file is deleted with the last reference, since every edit writes a new one."""

    track: Soundtrack
    path: Path
    spectrogram: np.ndarray  # RGB

    def __post_init__(self) -> None:
        weakref.finalize(self, self.path.unlink, missing_ok=True)


def write_take(track: Soundtrack, path: Path, previous: TakeFile | None = None) -> TakeFile:
    """`previous` is a version of the take with other cues, from the same engine and timeline."""
    path.parent.mkdir(parents=True, exist_ok=True)  # it may have been evicted
    if previous is None or not previous.path.exists():
        return TakeFile(track, path, write_track(path, track.blocks(), track.timeline))
    shutil.copyfile(previous.path, path)
    spectrogram = previous.spectrogram.copy()
    for columns in _find_changed_columns(previous.track, track):
        spectrogram[:, columns] = _rewrite_columns(track, path, columns)
    return TakeFile(track, path, spectrogram)


def _find_changed_columns(previous_track: Soundtrack, track: Soundtrack) -> list[slice]:
    """Return the ranges of spectrogram columns that a cue in only one of the tracks can affect."""
    cue_counts = Counter(rendered.cue for rendered in track.rendered_cues)
    cue_counts.subtract(rendered.cue for rendered in previous_track.rendered_cues)
    margin = 2 * LIMITER_RADIUS_SAMPLES + WINDOW_SAMPLES
    is_changed = np.zeros(IMAGE_WIDTH, bool)
    for cue in (cue for cue, count in cue_counts.items() if count):
        start_index = convert_to_index(cue.start - track.timeline.start) - margin
        stop_index = convert_to_index(cue.end - track.timeline.start) + margin
        first_column = max(start_index, 0) * IMAGE_WIDTH // track.timeline.sample_count
        is_changed[first_column : stop_index * IMAGE_WIDTH // track.timeline.sample_count + 1] = True
    return find_runs(is_changed)


def _rewrite_columns(track: Soundtrack, path: Path, columns: slice) -> np.ndarray:
    """Mix the columns' samples into the file, and return their pixels."""
    sample_count = track.timeline.sample_count
    first_index = max(int(columns.start) * sample_count // IMAGE_WIDTH - WINDOW_SAMPLES, 0)
    stop_index = min(int(columns.stop) * sample_count // IMAGE_WIDTH + WINDOW_SAMPLES, sample_count)
    spectrogram = Spectrogram(sample_count, OUTPUT_SAMPLE_RATE, first_index)
    layers = [rendered.layer for rendered in track.rendered_cues]
    index = first_index
    for block in mix_layers(layers, stop_index, first_index=first_index):
        check_cancelled()
        overwrite_sound(path, index, spectrogram.add_block(block))
        index += block.shape[1]
    return spectrogram.render_image()[:, columns]
