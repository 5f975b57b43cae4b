import os
from collections.abc import Callable, Iterable
from enum import StrEnum
from pathlib import Path

import numpy as np
import pytest

from avdemo import InputError
from avdemo.core.validation import validate_arguments


class Modality(StrEnum):
    video = "video"
    audio = "audio"


@validate_arguments
def echo_arguments(
    query: str = "dog",
    seed: int = 0,
    gain: float | None = None,
    overlay: bool = True,
    modality: Modality = Modality.video,
    modalities: Iterable[Modality | str] | str = "video",
    path: str | os.PathLike[str] = ".",
    progress: Callable[[float], object] = print,
):
    return locals()


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("seed", "3", 3),
        ("seed", 3.0, 3),
        ("seed", np.int64(3), 3),
        ("gain", np.float32(0.5), 0.5),
        ("overlay", np.False_, False),
        ("modality", "audio", Modality.audio),
        ("modalities", None, "video"),
        ("modalities", iter(["audio"]), ["audio"]),
        ("path", Path("a"), Path("a")),
    ],
)
def test_unambiguous_argument_is_converted(name, value, expected):
    assert echo_arguments(**{name: value})[name] == expected


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("query", ["dog"], "query must be a string, got ['dog']."),
        ("seed", 1.5, "seed must be an integer, got 1.5."),
        ("gain", float("nan"), "gain must be a number or None, got nan."),
        ("overlay", "maybe", "overlay must be True or False, got 'maybe'."),
        ("modality", "smell", "modality must be one of 'video', 'audio', got 'smell'."),
        ("modalities", [1], "modalities must be a list or a string, got [1]."),
        ("path", 3, "path must be a string or a path, got 3."),
        ("progress", True, "progress must be a function, got True."),
    ],
)
def test_invalid_argument_is_rejected_with_parameter_and_value(name, value, message):
    with pytest.raises(InputError) as error:
        echo_arguments(**{name: value})
    assert str(error.value) == message
