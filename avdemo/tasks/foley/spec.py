"""The declaration of `generate_sound`."""

from pathlib import Path
from typing import TYPE_CHECKING

from avdemo.core.task_options import (
    MAX_TEXT_LENGTH,
    TaskOptions,
    TrackOptions,
    declare_option,
    declare_seed,
    declare_weights,
)
from avdemo.core.task_spec import BenchmarkSpec, EvaluatorSpec, TaskSpec, TrainerSpec

if TYPE_CHECKING:
    from avdemo.media import Clip


class FoleyOptions(TaskOptions):
    engine: str | None = declare_option(
        None,
        help="library by default, or im2wav with weights",
        choices=("library", "im2wav"),
        endpoint_default="library",
    )
    prompt: str | None = declare_option(
        None,
        help="what to hear, such as 'rain, no music'",
        flags=("-p", "--prompt"),
        metavar="TEXT",
        max_length=MAX_TEXT_LENGTH,
    )
    seed: int = declare_seed("another seed gives another take")
    length: float | None = declare_option(
        None,
        help="how long a photo lasts; 5 s by default",
        metavar="TIME",
        is_time=True,
        minimum=0.5,
        endpoint_default=5.0,
        server_limit="duration",
    )
    guidance: float = declare_option(4.0, help="how closely im2wav follows the image", minimum=0, maximum=10)
    temperature: float = declare_option(1.0, help="how freely im2wav varies", minimum=0.1, maximum=2)
    low_only: bool = declare_option(False, help="im2wav's ablation without the Up transformer")
    per_frame: bool = declare_option(True, help="im2wav's ablation with one embedding for the whole clip")
    cues: Path | None = declare_option(
        None, help="rebuild the track from a cues.json, which may be edited", metavar="FILE", local_only=True
    )
    library: Path | None = declare_option(
        None, help="your own directory of sound effects", metavar="DIR", local_only=True
    )
    weights: Path | str | None = declare_weights()

    def check_clip(self, clip: "Clip") -> None:
        clip.require_frames()


class FoleySaveOptions(TaskOptions):
    video: str = declare_option(
        "replace",
        help="replace the video's audio, mix the track into it, or write no video",
        choices=("replace", "mix", "none"),
    )
    stems: bool = declare_option(False, help="also write a WAV file for each sound class")


TASK_SPECS = [
    TaskSpec(
        name="foley",
        summary="give each photo or video a fitting sound",
        function="avdemo.tasks.foley.pipeline:generate_sound",
        command="avdemo.tasks.foley.command:FoleyCommand",
        options_type=FoleyOptions,
        save_options_type=FoleySaveOptions,
        load_options_type=TrackOptions,
        input_help="a video or a photo",
        media_types=("video", "photo"),
        endpoint_order=("start", "end", "engine", "prompt", "seed", "length", "video"),
        trainers={
            "im2wav": TrainerSpec(
                "avdemo.tasks.foley.im2wav.train:train_im2wav", ("steps", "seed", "from_scratch")
            ),
            "im2wav-adapter": TrainerSpec("avdemo.tasks.foley.im2wav.train:train_im2wav_adapter"),
        },
        evaluator=EvaluatorSpec(
            "foley",
            "avdemo.tasks.foley.evaluate:evaluate_foley",
            ("split", "weights", "projection", "sections"),
        ),
        benchmark=BenchmarkSpec(options={"engine": "im2wav", "prompt": "footsteps"}),
    )
]
