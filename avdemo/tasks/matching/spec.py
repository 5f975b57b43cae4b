"""The declaration of `check_match` and `match_clips`."""

from pathlib import Path
from typing import TYPE_CHECKING

from avdemo.core.task_options import (
    TaskOptions,
    TrackOptions,
    declare_lip_sync,
    declare_option,
    declare_projection,
    declare_weights,
)
from avdemo.core.task_spec import BenchmarkSpec, EvaluatorSpec, InputMode, TaskSpec, TrainerSpec
from avdemo.errors import InputError

if TYPE_CHECKING:
    from avdemo.media import Clip

MAX_MATRIX_CLIPS = 2000


class MatrixOptions(TaskOptions):
    weights: Path | str | None = declare_weights()
    projection: Path | str | None = declare_projection()


class MatchOptions(MatrixOptions):
    lip_sync: Path | str | None = declare_lip_sync()

    def check_clip(self, clip: "Clip") -> None:
        clip.require_frames()
        clip.require_audio()


class MatchSaveOptions(TaskOptions):
    offset: float | None = declare_option(
        None, help="correct by this much; positive if the audio is late", metavar="SECONDS"
    )

    def check_clip(self, clip: "Clip") -> None:
        check_offset(self.offset, clip)


def check_offset(offset: float | None, clip: "Clip") -> None:
    if offset and not abs(offset) < clip.source_duration:
        raise InputError(
            f"offset must be shorter than {clip.name} ({clip.source_duration:g} s), got {offset:g} s."
        )


TASK_SPECS = [
    TaskSpec(
        name="match",
        summary="judge whether each clip's sound belongs to its picture, and is in time",
        function="avdemo.tasks.matching.pipeline:check_match",
        command="avdemo.tasks.matching.command:MatchCommand",
        options_type=MatchOptions,
        save_options_type=MatchSaveOptions,
        input_help="a video, or a photo with --audio",
        media_types=("video",),
        photo_options=("audio",),
        endpoint_order=("audio", "start", "end"),
        trainers={
            "avc": TrainerSpec("avdemo.tasks.matching.train:train_avc", ("steps", "seed", "projection")),
            "lip-sync": TrainerSpec("avdemo.tasks.matching.train_lip_sync:train_lip_sync"),
        },
        evaluator=EvaluatorSpec(
            "matching",
            "avdemo.tasks.matching.evaluate:evaluate_matching",
            ("split", "weights", "projection", "lip_sync", "sections"),
        ),
        benchmark=BenchmarkSpec(),
    ),
    TaskSpec(
        name="matrix",
        summary="compare each clip's sound with each clip's picture",
        function="avdemo.tasks.matching.retrieval:match_clips",
        options_type=MatrixOptions,
        load_options_type=TrackOptions,
        input_mode=InputMode.CLIP_SET,
        input_help="videos, photos and sounds",
        media_types=("video", "photo", "sound"),
        parent_command="match",
    ),
]
