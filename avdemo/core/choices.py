"""Validation of enumerated options and of seeds."""

import re
from collections.abc import Iterable
from enum import StrEnum
from numbers import Integral
from typing import Self

from avdemo.errors import InputError

SEED_COUNT = 2**32


def check_seed(seed: int) -> None:
    if not (isinstance(seed, Integral) and 0 <= seed < SEED_COUNT):
        raise InputError(f"seed must be an integer from 0 to {SEED_COUNT - 1}, got {seed}.")


class ChoiceEnum(StrEnum):
    """Raises InputError for an unknown value. The message names the option by `get_parameter_name`."""

    @classmethod
    def get_parameter_name(cls) -> str:
        """Override this if the public parameter is not the class's name in lower case."""
        return cls.__name__.lower()

    @classmethod
    def parse_list(cls, values: Iterable[str] | str) -> tuple[Self, ...]:
        """Parse a list, or a comma-separated string, into at least one member in definition order."""
        values = re.findall(r"[^,\s]+", values) if isinstance(values, str) else values
        selected_members = {cls(str(value).lower()) for value in values}
        if not selected_members:
            raise InputError(f"{cls.get_parameter_name()} must have at least one of {', '.join(cls)}.")
        return tuple(member for member in cls if member in selected_members)

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise InputError(f"{cls.get_parameter_name()} must be one of {', '.join(cls)}, got {value!r}.")
