"""The declaration of `track_speakers`."""

from pathlib import Path
from typing import TYPE_CHECKING

from avdemo.core.task_options import TaskOptions, declare_option, declare_weights
from avdemo.core.task_spec import BenchmarkSpec, EvaluatorSpec, TaskSpec, TrainerSpec

if TYPE_CHECKING:
    from avdemo.media import Clip


class SpeakersOptions(TaskOptions):
    weights: Path | str | None = declare_weights()

    def check_clip(self, clip: "Clip") -> None:
        from avdemo.features.face_tracks import require_video

        require_video(clip)


class SpeakersSaveOptions(TaskOptions):
    overlay: bool = declare_option(True, help="write the video with a box on each face")


TASK_SPECS = [
    TaskSpec(
        name="speakers",
        summary="track each person's face, and find who is speaking",
        function="avdemo.tasks.speakers.pipeline:track_speakers",
        options_type=SpeakersOptions,
        save_options_type=SpeakersSaveOptions,
        input_help="a video",
        media_types=("video",),
        endpoint_order=("audio", "start", "end", "overlay"),
        trainers={"face-detector": TrainerSpec("avdemo.training.face_detector:train_face_detector")},
        evaluator=EvaluatorSpec(
            "speakers", "avdemo.tasks.speakers.evaluate:evaluate_speakers", ("split", "weights")
        ),
        benchmark=BenchmarkSpec(example="twin-talkers", has_tab=False),
    )
]
