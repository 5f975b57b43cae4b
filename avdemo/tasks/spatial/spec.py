"""The declaration of `map_sphere`."""

from pathlib import Path
from typing import TYPE_CHECKING

from avdemo.core.task_options import (
    TaskOptions,
    declare_option,
    declare_projection,
    declare_weights,
)
from avdemo.core.task_spec import BenchmarkSpec, EvaluatorSpec, TaskSpec, TrainerSpec

if TYPE_CHECKING:
    from avdemo.media import Clip


class SpatialOptions(TaskOptions):
    convention: str = declare_option(
        "ambix", help="the ambisonic channel order and normalization", choices=("ambix", "fuma")
    )
    stage: str = declare_option(
        "alignment", help="AVSA's training stage", choices=("correspondence", "alignment")
    )
    weights: Path | str | None = declare_weights()
    projection: Path | str | None = declare_projection()

    def check_clip(self, clip: "Clip") -> None:
        from avdemo.media.ambisonics import AmbisonicTrack
        from avdemo.media.equirectangular import Panorama

        Panorama.from_clip(clip)
        AmbisonicTrack.from_clip(clip, self.convention)


class SpatialSaveOptions(TaskOptions):
    rotation: float | None = declare_option(
        None, help="undo this much; positive if sounds lie too far left", metavar="DEGREES"
    )


TASK_SPECS = [
    TaskSpec(
        name="sphere",
        summary="map a 360° clip's sound, and rotate it to line up with the picture",
        function="avdemo.tasks.spatial.pipeline:map_sphere",
        options_type=SpatialOptions,
        save_options_type=SpatialSaveOptions,
        input_help="an equirectangular video with first-order ambisonics",
        media_types=("video",),
        photo_options=("audio",),
        endpoint_order=("audio", "start", "end", "convention"),
        trainers={
            "avsa": TrainerSpec(
                "avdemo.tasks.spatial.train:train_avsa", ("steps", "seed", "projection", "from_scratch")
            )
        },
        evaluator=EvaluatorSpec("spatial", "avdemo.tasks.spatial.evaluate:evaluate_spatial"),
        benchmark=BenchmarkSpec(example="meadow-360"),
    )
]
