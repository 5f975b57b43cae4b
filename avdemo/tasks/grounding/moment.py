"""A span of a clip that matches a query, as the search of every modality reports it."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from avdemo.core.choices import ChoiceEnum
from avdemo.core.task_options import MAX_TEXT_LENGTH
from avdemo.core.text import normalize_text
from avdemo.errors import InputError
from avdemo.results.manifest import Summary
from avdemo.results.text_formats import write_csv

MIN_MOMENT_SCORE = 0.5
RANKING_COLUMNS = ("rank", "file", "start", "end", "score", "sense", "text", "query", "speaker")

type Span = tuple[float, float]  # start and end in seconds


class Modality(ChoiceEnum):
    """The values of the public `senses`."""

    picture = "picture"
    sound = "sound"
    speech = "speech"

    @classmethod
    def get_parameter_name(cls) -> str:
        return "senses"


@dataclass(frozen=True)
class Moment:
    """A span that matches a query.

    Attributes:
        start: Seconds on the source's clock.
        end: Seconds on the source's clock.
        score: From 0.5 to 1, or less for a candidate, on one scale for all clips. It is not a probability.
        sense: The modality that matched: "picture", "sound" or "speech".
        text: The spoken words, or the name of the sound class. Empty for a visual match.
        speaker: Who says the words, such as "person 1". Empty if that is unknown, or nobody in view does.
        method: What chose a visual match's start and end: "eatr", "moment-detr", or "events" for the event
            scorer, which also decides a region that is brief or matches evenly. Empty for the other senses.
    """

    start: float
    end: float
    score: float
    sense: Modality
    text: str = ""
    speaker: str = ""
    method: str = ""

    @classmethod
    def from_summary(cls, summary: Summary) -> Self:
        sense = Modality(summary["sense"])
        newer_fields = {
            name: summary.get(name, "") for name in ("speaker", "method")
        }  # not in earlier releases
        return cls(summary["start"], summary["end"], summary["score"], sense, summary["text"], **newer_fields)

    def to_summary(self) -> Summary:
        return {
            "start": self.start,
            "end": self.end,
            "score": self.score,
            "sense": self.sense,
            "text": self.text,
            "speaker": self.speaker,
            "method": self.method,
        }


class SearchResult(NamedTuple):
    """The result of searching one modality."""

    moments: list[Moment]  # by descending score, without overlaps
    times: np.ndarray  # (T,) increasing seconds on the source's clock; empty if nothing was searched
    saliency: np.ndarray  # (T,) from 0 to 1, on the scale of the moments' scores

    @classmethod
    def create_empty(cls) -> Self:
        return cls([], np.zeros(0), np.zeros(0))


def rank_moments(moments: Iterable[Moment]) -> list[Moment]:
    """Sort by descending score. Ties keep their order."""
    return sorted(moments, key=lambda moment: -moment.score)


def normalize_query(query: str) -> str:
    if not (isinstance(query, str) and any(map(str.isalnum, query))):
        raise InputError("The query is empty; say what to find, such as a dog jumps into a pool.")
    return normalize_text(query, "query", MAX_TEXT_LENGTH)


def write_ranking(path: Path, query: str, ranking: list[tuple[str, Moment]]) -> None:
    """Write a CSV of moments, each with the name of its file."""
    rows = []
    for rank, (file_name, moment) in enumerate(ranking, 1):
        start, end, score = (round(value, 3) for value in (moment.start, moment.end, moment.score))
        rows.append((rank, file_name, start, end, score, moment.sense, moment.text, query, moment.speaker))
    write_csv(path, RANKING_COLUMNS, rows)
