"""The declaration of `cluster_clips`."""

from pathlib import Path
from typing import Any

from avdemo.core.task_options import (
    TaskOptions,
    TrackOptions,
    declare_option,
    declare_projection,
    declare_seed,
)
from avdemo.core.task_spec import BenchmarkSpec, EvaluatorSpec, InputMode, TaskSpec


class ClusteringOptions(TaskOptions):
    k: int = declare_option(
        0, help="the number of clusters; 0 selects it automatically", flags=("-k",), minimum=0, maximum=200
    )
    method: str = declare_option(
        "cdc", help="the deep clustering variant", choices=("sdc", "mdc", "cdc", "xdc")
    )
    seed: int = declare_seed()
    projection: Path | str | None = declare_projection()

    def to_keywords(self) -> dict[str, Any]:
        keywords = super().to_keywords()
        if self.k == 0:
            del keywords["k"]
        return keywords


class ClusteringSaveOptions(TaskOptions):
    copies: bool = declare_option(
        False, help="also copy the clips into a directory for each cluster", local_only=True
    )


TASK_SPECS = [
    TaskSpec(
        name="cluster",
        summary="group clips by their visual and audio content",
        function="avdemo.tasks.clustering.pipeline:cluster_clips",
        command="avdemo.tasks.clustering.command:ClusterCommand",
        options_type=ClusteringOptions,
        save_options_type=ClusteringSaveOptions,
        load_options_type=TrackOptions,
        input_mode=InputMode.CLIP_SET,
        input_help="videos, photos and sounds, or one video to cut into events",
        media_types=("video", "photo", "sound"),
        endpoint_order=("k", "method", "seed"),
        evaluator=EvaluatorSpec(
            "clustering", "avdemo.tasks.clustering.evaluate:evaluate_clustering", ("split", "projection")
        ),
        benchmark=BenchmarkSpec(),
    )
]
