"""The registry of runners: Hub models that replace a default one. It imports neither NumPy nor torch."""

from enum import StrEnum
from typing import NamedTuple


class RunnerKind(StrEnum):
    """Each value is a field of `Settings`, whose variable and flag are named after it."""

    speech_model = "speech_model"
    sound_model = "sound_model"

    @property
    def variable(self) -> str:
        return f"AVDEMO_{self.upper()}"

    @property
    def flag(self) -> str:
        return f"--{self.replace('_', '-')}"


class RunnerInfo(NamedTuple):
    title: str
    requirement: str  # which models fit
    default_name: str
    suggested_models: tuple[str, ...]  # that the page offers; this project has measured none of them
    command_names: tuple[str, ...]  # of the commands that take the flag


RUNNERS = {
    RunnerKind.speech_model: RunnerInfo(
        "Speech recognizer",
        "a Whisper model",
        "openai/whisper-base",
        ("openai/whisper-tiny", "openai/whisper-small", "openai/whisper-large-v3-turbo"),
        ("moments", "events", "emotion", "evaluate"),
    ),
    RunnerKind.sound_model: RunnerInfo(
        "Sound tagger",
        "an audio-classification or CLAP model",
        "avdemo's tagger",
        ("MIT/ast-finetuned-audioset-10-10-0.4593", "laion/clap-htsat-unfused"),
        ("localize", "moments", "sphere", "evaluate"),
    ),
}
