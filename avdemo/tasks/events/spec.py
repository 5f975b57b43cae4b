"""The declaration of `split_events`."""

from pathlib import Path
from typing import TYPE_CHECKING

from avdemo.core.task_options import (
    SpanOptions,
    TaskOptions,
    declare_option,
    declare_weights,
)
from avdemo.core.task_spec import EvaluatorSpec, TaskSpec, TrainerSpec

if TYPE_CHECKING:
    from avdemo.media import Clip


class EventsOptions(TaskOptions):
    sensitivity: float = declare_option(
        0.5, help="from 0 for fewer chapters to 1 for more", minimum=0, maximum=1
    )
    titles: str = declare_option(
        "picture", help="title chapters by what is seen, or by what is said", choices=("picture", "speech")
    )
    weights: Path | str | None = declare_weights()

    def check_clip(self, clip: "Clip") -> None:
        clip.require_frames()


TASK_SPECS = [
    TaskSpec(
        name="events",
        summary="split each video into shots and titled chapters",
        function="avdemo.tasks.events.pipeline:split_events",
        command="avdemo.tasks.events.command:EventsCommand",
        options_type=EventsOptions,
        load_options_type=SpanOptions,
        input_help="a video",
        media_types=("video",),
        endpoint_order=("start", "end", "sensitivity", "titles"),
        trainers={
            "uboco": TrainerSpec("avdemo.tasks.events.train:train_event_encoder"),
            "shot-detector": TrainerSpec("avdemo.tasks.events.train_shots:train_shot_detector"),
        },
        evaluator=EvaluatorSpec(
            "events", "avdemo.tasks.events.evaluate:evaluate_events", ("split", "weights")
        ),
    )
]
