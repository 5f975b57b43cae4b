import json
from dataclasses import replace

import numpy as np

import avdemo
from avdemo.tasks.localization.pipeline import LocalizationPipeline
from avdemo.tasks.localization.sources import SourceSlots
from avdemo.ui.source_view import SourceViewBuilder
from avdemo.visualization.source_colors import ColorAssigner
from tests.concept_clips import FRAME_RATE, write_concept_video


def test_a_long_clip_with_many_labels_gives_a_small_view_that_keeps_a_short_event(runtime, tmp_path):
    clip = avdemo.load(write_concept_video(tmp_path / "dog.mp4", "dog", seconds=4))
    chunk = next(LocalizationPipeline.from_arguments(runtime, clip).iter_chunks())
    chunk = chunk._replace(maps=np.zeros_like(chunk.maps[:, :1, :1]), owners=chunk.owners[:, :1, :1])
    builder = SourceViewBuilder(replace(clip, end=1200), ColorAssigner(), [])
    levels = np.ones(len(chunk.times))
    for index in range(300):
        slots = SourceSlots.from_single_source(f"label {index % 60}", levels, levels / 3)
        if index == 100:
            slots.labels[5, 2] = "click"
            slots.activity[5, 2] = slots.presence[5, 2] = 1
        view = builder.add_chunk(chunk._replace(times=chunk.times + 4 * index, slots=slots))
    assert len(json.dumps(view)) < 20_000
    first_source, *_, click = view["sources"]
    assert (first_source["active_seconds"], first_source["in_view_seconds"]) == (20, 0)
    assert first_source["segments"][0] == (0, "ff", "55")
    ((start, activity, presence),) = click["segments"]
    assert start <= 400 + 5 / FRAME_RATE < start + view["source_bin_seconds"]
    assert activity == presence == "f"
