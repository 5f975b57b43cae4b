"""Reads the part of a model card that its tab shows."""

import re

from avdemo.settings import ASSETS

MODEL_CARD_DIRECTORY = ASSETS / "model-cards"
DISPLAYED_SECTIONS = ("Summary", "Results")


def read_model_card(name: str) -> str:
    """Return the DISPLAYED_SECTIONS of assets/model-cards/NAME.md as Markdown, with smaller headings."""
    path = MODEL_CARD_DIRECTORY / f"{name}.md"
    _, *titles_and_bodies = re.split(r"^## +(.+?) *$", path.read_text(encoding="utf-8"), flags=re.MULTILINE)
    sections = dict(zip(titles_and_bodies[::2], titles_and_bodies[1::2], strict=True))
    markdown = "\n\n".join(f"## {title}\n\n{sections[title].strip()}" for title in DISPLAYED_SECTIONS)
    markdown = re.sub(r"^##", "###", markdown, flags=re.MULTILINE)
    return re.sub(r"@(?=\d)", r"\\@", markdown)  # or a metric such as R1@0.5 becomes an email link
