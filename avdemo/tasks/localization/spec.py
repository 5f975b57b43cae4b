"""The declaration of `localize`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from avdemo.core.task_options import (
    MAX_TEXT_LENGTH,
    TaskOptions,
    declare_option,
    declare_projection,
    declare_weights,
)
from avdemo.core.task_spec import BenchmarkSpec, EvaluatorSpec, TaskSpec, TrainerSpec
from avdemo.errors import InputError

if TYPE_CHECKING:
    from avdemo.media import Clip

METHODS = ("hear-the-flow", "lvs")


class LocalizationOptions(TaskOptions):
    prompt: str | None = declare_option(
        None,
        help="look for this instead of the sound, such as 'a dog'",
        metavar="TEXT",
        max_length=MAX_TEXT_LENGTH,
    )
    method: str = declare_option("hear-the-flow", help="lvs has no flow attention", choices=METHODS)
    synchrony: bool = declare_option(True, help="favour what moves in time with the audio")
    narrow: bool = declare_option(False, help="mark what the prompt names only while it sounds")
    weights: Path | str | None = declare_weights()
    projection: Path | str | None = declare_projection()

    def check_values(self) -> None:
        if self.prompt and self.prompt.strip() and not any(map(str.isalnum, self.prompt)):
            raise InputError(f"prompt must contain a word, such as 'a dog', got {self.prompt!r}.")
        if self.narrow and not (self.prompt or "").strip():
            raise InputError(f"narrow needs a prompt, such as 'a dog', got {self.prompt!r}.")

    def check_clip(self, clip: "Clip") -> None:
        clip.require_frames()
        if self.narrow and not clip.has_audio:
            raise InputError(f"{clip.name} has no sound, which narrow needs; give an audio file.")
        if not (clip.has_audio or (self.prompt or "").strip()):
            raise InputError(f"{clip.name} has no sound; give an audio file, or a prompt to look for.")


class LocalizationSaveOptions(TaskOptions):
    layers: str = declare_option(
        "heat,outline,arrows",
        help="the overlay's layers",
        choices=("heat", "outline", "flow", "arrows"),
        is_list=True,
    )
    overlay: bool = declare_option(True, help="write the overlay")
    opacity: float = declare_option(0.6, help="of the overlay", minimum=0, maximum=1)
    threshold: float = declare_option(0.5, help="heatmap value at outlines and boxes")
    source: str | None = declare_option(
        None, help="draw only the source with this label", metavar="LABEL", max_length=MAX_TEXT_LENGTH
    )
    intermediate_map: str | None = declare_option(
        None,
        help="draw this map instead of the sources' heat",
        choices=("appearance", "flow_attention", "synchrony", "trimap"),
    )

    def check_values(self) -> None:
        if not 0 < self.threshold < 1:
            raise InputError(f"threshold must be above 0 and below 1, got {self.threshold}.")

    def to_keywords(self) -> dict[str, Any]:
        from avdemo.visualization.overlay import Look

        look = Look.from_layer_names(self.layers, self.opacity, self.threshold)
        return {
            "look": replace(look, source=self.source or None, intermediate_map=self.intermediate_map or None),
            "overlay": self.overlay,
        }


TASK_SPECS = [
    TaskSpec(
        name="localize",
        summary="show where each clip's sound comes from",
        function="avdemo.tasks.localization.pipeline:localize",
        options_type=LocalizationOptions,
        save_options_type=LocalizationSaveOptions,
        input_help="a video, or a photo with --audio or --prompt",
        media_types=("video",),
        photo_options=("audio", "prompt"),
        endpoint_order=(
            "audio",
            "start",
            "end",
            "prompt",
            "method",
            "layers",
            "overlay",
            "audio_track",
            "opacity",
            "threshold",
        ),
        trainers={
            method: TrainerSpec(
                "avdemo.tasks.localization.train:train_localizer", ("steps", "seed", "projection"), (method,)
            )
            for method in METHODS
        },
        evaluator=EvaluatorSpec(
            "localization",
            "avdemo.tasks.localization.evaluate:evaluate_localization",
            ("split", "weights", "projection", "sections"),
        ),
        benchmark=BenchmarkSpec(),
    )
]
