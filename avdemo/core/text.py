"""Normalization of typed queries and prompts."""

from avdemo.errors import InputError


def normalize_text(text: str, parameter_name: str, max_length: int) -> str:
    """Collapse whitespace, and replace the undecodable bytes that a shell may pass."""
    text = " ".join(text.split()).encode(errors="replace").decode()
    if len(text) > max_length:
        raise InputError(
            f"{parameter_name} is too long: {len(text)} characters, where the limit is {max_length}."
        )
    return text
