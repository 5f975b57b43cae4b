"""The declaration of `read_emotion`."""

from pathlib import Path
from typing import TYPE_CHECKING

from avdemo.core.task_options import (
    TaskOptions,
    declare_option,
    declare_weights,
)
from avdemo.core.task_spec import BenchmarkSpec, EvaluatorSpec, TaskSpec, TrainerSpec
from avdemo.errors import InputError

if TYPE_CHECKING:
    from avdemo.media import Clip


class EmotionOptions(TaskOptions):
    senses: str = declare_option(
        "picture,sound,speech",
        help="the modalities to use",
        choices=("picture", "sound", "speech"),
        is_list=True,
    )
    erase_key: bool = declare_option(False, help="predict without the key segments")
    weights: Path | str | None = declare_weights()

    def check_values(self) -> None:
        if not self.senses:
            raise InputError("senses must name at least one of picture, sound and speech, got none.")

    def check_clip(self, clip: "Clip") -> None:
        if self.senses == "picture":
            clip.require_frames()
        if "picture" not in self.senses:
            clip.require_audio()


TASK_SPECS = [
    TaskSpec(
        name="emotion",
        summary="estimate the emotion that each clip and each person in it expresses, and the key segments",
        function="avdemo.tasks.emotion.pipeline:read_emotion",
        options_type=EmotionOptions,
        input_help="a video, a photo or a sound",
        media_types=("video", "photo", "sound"),
        endpoint_order=("audio", "start", "end", "senses", "erase_key"),
        trainers={
            "cten": TrainerSpec(
                "avdemo.tasks.emotion.train:train_cten", ("steps", "seed", "from_scratch", "ablations")
            )
        },
        evaluator=EvaluatorSpec(
            "emotion", "avdemo.tasks.emotion.evaluate:evaluate_emotion", ("split", "weights", "sections")
        ),
        benchmark=BenchmarkSpec(example="talker"),  # it has a face, so face crops are timed too
    )
]
