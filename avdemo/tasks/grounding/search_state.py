"""What a search has found so far, merged over its modalities and targets."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from avdemo.features.transcript import Word
from avdemo.media import Clip
from avdemo.tasks.grounding.model import Method
from avdemo.tasks.grounding.moment import Modality, Moment, SearchResult, Span, rank_moments
from avdemo.tasks.grounding.query import QueryPlan, SearchTarget
from avdemo.tasks.grounding.ranking import CANDIDATE_COUNT, find_candidates, list_incidental_moments
from avdemo.tasks.grounding.result import Moments
from avdemo.tasks.grounding.speakers import TranscriptLine
from avdemo.tasks.grounding.transcript_search import group_into_lines

SALIENCY_RATE = 4  # values a second


@dataclass
class MergedResults:
    """The union of the search results of several modalities or targets."""

    times: np.ndarray
    saliency: np.ndarray
    moments: list[Moment] = field(default_factory=list)
    candidates: list[Moment] = field(default_factory=list)  # of the modalities that found no moment

    def add_result(self, result: SearchResult, modality: Modality) -> None:
        self.moments = rank_moments(self.moments + result.moments)
        if not result.moments:
            self.candidates = rank_moments(self.candidates + find_candidates(result, modality))
        if len(result.times):
            saliency = np.interp(self.times, result.times, result.saliency, left=0, right=0)
            self.saliency = np.maximum(self.saliency, saliency)


@dataclass
class SearchState:
    """What a search has found so far."""

    clip: Clip
    plan: QueryPlan
    included: MergedResults
    excluded: MergedResults
    anchors: list[Span] = field(default_factory=list)
    transcript: list[Word] = field(default_factory=list)
    digests: dict[str, object] = field(default_factory=dict)  # of the models, for `made_with`

    @classmethod
    def from_plan(cls, clip: Clip, plan: QueryPlan) -> Self:
        times = np.linspace(clip.start, clip.end, max(round(clip.duration * SALIENCY_RATE), 1) + 1)
        return cls(
            clip, plan, MergedResults(times, np.zeros(len(times))), MergedResults(times, np.zeros(len(times)))
        )

    def list_targets(self, modality: Modality) -> list[tuple[SearchTarget, MergedResults]]:
        """Return the targets that `modality` can search for, each with the results that it adds to."""
        targets = [(self.plan.included, self.included)] if self.plan.included else []
        targets += [(target, self.excluded) for target in self.plan.excluded]
        return [(target, results) for target, results in targets if modality in target.modalities]

    def build_moments(
        self,
        results: MergedResults,
        query: str,
        method: Method,
        modalities: tuple[Modality, ...],
        motion_crops: bool | None,
        made_with: dict[str, Any],
    ) -> Moments:
        incidental_moments = list_incidental_moments(results.moments)
        return Moments(
            clip=self.clip,
            query=query,
            method=method,
            senses=modalities,
            moments=[moment for moment in results.moments if moment not in incidental_moments],
            candidates=[] if results.moments else results.candidates[:CANDIDATE_COUNT],
            times=results.times,
            saliency=results.saliency.astype(np.float32),
            anchors=self.anchors,
            transcript=self.transcript,
            lines=[TranscriptLine(*line) for line in group_into_lines(self.transcript)],
            close_ups=motion_crops,
            made_with=made_with,
            plan=self.plan,
        )
