"""The declaration of `find_moments`."""

from pathlib import Path

from avdemo.core.task_options import (
    MAX_TEXT_LENGTH,
    TaskOptions,
    declare_option,
    declare_projection,
    declare_weights,
)
from avdemo.core.task_spec import BenchmarkSpec, EvaluatorSpec, TaskSpec, TrainerSpec
from avdemo.errors import InputError

TRAINED_METHODS = ("eatr", "moment-detr")


class GroundingOptions(TaskOptions):
    query: str = declare_option(
        help="such as 'the dog jumps into the pool'",
        flags=("-q", "--query"),
        metavar="TEXT",
        max_length=MAX_TEXT_LENGTH,
    )
    senses: str = declare_option(
        "picture,sound", help="the modalities to search", choices=("picture", "sound", "speech"), is_list=True
    )
    method: str | None = declare_option(
        None,
        help="moment-detr by default, or that of the weights",
        choices=(*TRAINED_METHODS, "events"),
        endpoint_default="moment-detr",
    )
    close_ups: bool | None = declare_option(
        None, help="encode motion crops; by default only for the candidates that need them"
    )
    speakers: bool | None = declare_option(
        None, help="find who says each line; by default only in a video of up to two minutes"
    )
    weights: Path | str | None = declare_weights()
    projection: Path | str | None = declare_projection()

    def check_values(self) -> None:
        if not any(map(str.isalnum, self.query)):
            raise InputError(f"The query is empty: it must contain a word, got {self.query!r}.")
        if not self.senses:
            raise InputError("senses must name at least one of picture, sound and speech, got none.")


class GroundingSaveOptions(TaskOptions):
    reel: bool = declare_option(True, help="write the highlight reel")


TASK_SPECS = [
    TaskSpec(
        name="moments",
        summary="find the moments that match a sentence",
        function="avdemo.tasks.grounding.pipeline:find_moments",
        command="avdemo.tasks.grounding.command:MomentsCommand",
        options_type=GroundingOptions,
        save_options_type=GroundingSaveOptions,
        input_help="a video or a sound",
        media_types=("video", "sound"),
        endpoint_order=("query", "audio", "start", "end", "senses", "method", "reel"),
        trainers={
            method: TrainerSpec("avdemo.tasks.grounding.train:train_grounding_model", arguments=(method,))
            for method in TRAINED_METHODS
        },
        evaluator=EvaluatorSpec("grounding", "avdemo.tasks.grounding.evaluate:evaluate_grounding"),
        benchmark=BenchmarkSpec(options={"query": "a rabbit stretches"}),
    )
]
