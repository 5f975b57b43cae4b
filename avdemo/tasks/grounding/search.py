"""The search of one clip for one query, in each modality in turn."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from avdemo.errors import InputError
from avdemo.features.active_speaker import SpeakerTracker
from avdemo.features.events import segment_events
from avdemo.features.keyframes import load_keyframes
from avdemo.features.shot_detection import load_shots
from avdemo.features.sparse_video import CHUNK_SECONDS
from avdemo.features.transcript import transcribe_clip
from avdemo.media import Clip, MediaType
from avdemo.models.base import EncoderRole
from avdemo.models.face_detector import FaceLandmarkDetector
from avdemo.models.lip_sync import LipSyncModel
from avdemo.models.uboco import EventEncoder
from avdemo.ontology.parsing import ParsedText, parse_query, split_alternatives
from avdemo.ontology.prompt_embeddings import PromptEmbeddings
from avdemo.ontology.text_matching import ClassifierMatch
from avdemo.progress import Progress, ignore_progress
from avdemo.runtime import Runtime
from avdemo.tasks.grounding.audio_search import search_audio
from avdemo.tasks.grounding.exclusion import find_remaining_moments, subtract_moments
from avdemo.tasks.grounding.model import MODEL_CLASSES, Method
from avdemo.tasks.grounding.moment import Modality, normalize_query
from avdemo.tasks.grounding.query import QueryPlan
from avdemo.tasks.grounding.result import Moments
from avdemo.tasks.grounding.search_state import MergedResults, SearchState
from avdemo.tasks.grounding.speakers import MAX_AUTOMATIC_SECONDS, find_span_speakers
from avdemo.tasks.grounding.transcript_search import has_exact_match, search_transcript
from avdemo.tasks.grounding.visual_search import VideoSearch, encode_query
from avdemo.weights import WeightsSource

DEFAULT_METHOD = Method.moment_detr  # the best on real validation queries
MIN_PREVIEW_CLIP_SECONDS = 60
PREVIEW_GROWTH_FACTOR = 1.5

type StageCallback = Callable[[Modality], Progress]
"""Called when the search of a modality starts. Returns the callback for that search's progress."""


@dataclass(frozen=True)
class MomentSearch:
    """A validated request, whose results can be streamed."""

    runtime: Runtime
    clip: Clip
    query: str
    modalities: tuple[Modality, ...]
    method: Method
    motion_crops: bool | None
    weights: WeightsSource
    projection: WeightsSource

    @classmethod
    def from_arguments(
        cls,
        runtime: Runtime,
        clip: Clip,
        query: str,
        modalities: Iterable[Modality | str] | str,
        method: Method | str | None,
        motion_crops: bool | None = None,
        weights: WeightsSource = None,
        projection: WeightsSource = None,
    ) -> Self:
        query = normalize_query(query)
        method = _infer_method(runtime, weights) if method is None else Method(method)
        searchable_modalities = _select_modalities(runtime, clip, query, modalities)
        if method is Method.events and weights is not None:
            raise InputError(
                f"The events method has no weights, got weights={str(weights)!r}; "
                "omit them, or choose eatr or moment-detr."
            )
        return cls(runtime, clip, query, searchable_modalities, method, motion_crops, weights, projection)

    def iter_results(self, start_stage: StageCallback) -> Iterator[Moments]:
        """Yield the cumulative result after each modality.

        A query with an exclusion yields only the final result, since a later modality may remove a moment.
        """
        plan = self._plan_query(parse_query(self.query))
        if not plan.excluded:
            yield from self._run_plan(plan, start_stage)
            return
        *_, result = self._run_plan(plan, start_stage)
        # "Never give up" is a quotation, and no exclusion, if the transcript contains it.
        if has_exact_match(self.runtime.features, result.transcript, self.query):
            literal_plan = self._plan_query(ParsedText.from_literal(self.query))
            *_, result = self._run_plan(literal_plan, lambda _: ignore_progress)
        yield result

    def iter_previews(self, progress: Progress) -> Iterator[Moments]:
        """Yield the visual and audio results for ever longer beginnings of a long clip.

        They end on the grid of the feature cache, so the full search reuses their features.
        """
        clip = self.clip
        modalities = tuple(modality for modality in self.modalities if modality is not Modality.speech)
        plan = replace(self, modalities=modalities)._plan_query(parse_query(self.query))
        if clip.duration <= MIN_PREVIEW_CLIP_SECONDS or plan.excluded or not modalities:
            return
        chunk_count = 1
        while (end := (round(clip.start / CHUNK_SECONDS) + chunk_count) * CHUNK_SECONDS) < clip.end:
            search = replace(self, clip=replace(clip, end=end), modalities=modalities, motion_crops=False)
            *_, result = search._run_plan(plan, lambda _: ignore_progress)
            progress(result.clip.duration / clip.duration)
            yield result
            chunk_count = math.ceil(PREVIEW_GROWTH_FACTOR * chunk_count)

    def needs_speakers(self, speakers: bool | None) -> bool:
        """Return whether to call `add_speakers`, given the argument of `find_moments`."""
        if self.clip.media_type is not MediaType.video or Modality.speech not in self.modalities:
            return False
        return self.clip.duration <= MAX_AUTOMATIC_SECONDS if speakers is None else speakers

    def add_speakers(self, result: Moments, progress: Progress) -> Moments:
        """Return `result` with the speaker of each line and of each spoken moment."""
        detector = self.runtime.load_model(FaceLandmarkDetector)
        lip_model = self.runtime.load_model(LipSyncModel)
        tracker = SpeakerTracker(self.runtime.features, self.clip, detector, lip_model)
        spans = [(line.start, line.end) for line in result.lines]
        spans += [(moment.start, moment.end) for moment in result.moments if moment.sense is Modality.speech]
        speakers = find_span_speakers(tracker, spans, progress)
        return replace(
            result,
            lines=[line._replace(speaker=speakers[line.start, line.end]) for line in result.lines],
            moments=[
                replace(moment, speaker=speakers[moment.start, moment.end])
                if moment.sense is Modality.speech
                else moment
                for moment in result.moments
            ],
            made_with=result.made_with | {"face_detector": detector.digest, "lip_sync": lip_model.digest},
        )

    def _plan_query(self, parsed: ParsedText) -> QueryPlan:
        match_sounds = partial(_match_sound_classes, self.runtime, self.projection)
        return QueryPlan.from_parsed_text(parsed, self.modalities, match_sounds)

    def _run_plan(self, plan: QueryPlan, start_stage: StageCallback) -> Iterator[Moments]:
        state = SearchState.from_plan(self.clip, plan)
        search_functions = {
            Modality.picture: self._search_video,
            Modality.sound: self._search_audio,
            Modality.speech: self._search_transcript,
        }
        roles = [EncoderRole.image, EncoderRole.audio, EncoderRole.sentence]
        if Modality.speech in self.modalities:
            roles.append(EncoderRole.speech)
        for searched_count, modality in enumerate(self.modalities, 1):
            search_functions[modality](state, start_stage(modality))
            is_final = searched_count == len(self.modalities)
            results = self._apply_exclusions(state) if is_final else state.included
            made_with = self.runtime.describe_provenance(*roles, **state.digests)
            modalities = self.modalities[:searched_count]
            yield state.build_moments(
                results, self.query, self.method, modalities, self.motion_crops, made_with
            )

    def _search_video(self, state: SearchState, progress: Progress) -> None:
        store = self.runtime.features
        model = None
        if self.method in MODEL_CLASSES:
            model = self.runtime.load_model(MODEL_CLASSES[self.method], self.weights)
        encode_text = partial(encode_query, self.runtime.load_prompt_encoder())
        encode_text(self.query)  # rejects a query with too many tokens before the video is decoded
        encoder = self.runtime.load_model(EventEncoder)
        search = VideoSearch(store, self.clip, encoder, self.motion_crops, progress)
        for target, results in state.list_targets(Modality.picture):
            if results is state.included:
                alternatives = [encode_text(text) for text in split_alternatives(target.text)]
                result, state.anchors = search.find_spans(alternatives, model)
            else:
                result = search.find_regions(encode_text(target.text))
            results.add_result(result, Modality.picture)
        state.digests["weights"] = model.digest if model else None
        state.digests["events"] = encoder.digest

    def _search_audio(self, state: SearchState, progress: Progress) -> None:
        runtime, classifier = self.runtime.load_sound_tagger(self.projection)
        for target, results in state.list_targets(Modality.sound):
            class_names = target.sound_match.classes
            result = search_audio(runtime.features, self.clip, class_names, classifier, progress)
            results.add_result(result, Modality.sound)
        state.digests["projection"] = classifier.digest

    def _search_transcript(self, state: SearchState, progress: Progress) -> None:
        store = self.runtime.features
        # The default classifier detects speech, since a custom `projection` may lack that class.
        speech_detector = self.runtime.load_sound_model()
        state.transcript = transcribe_clip(store, self.clip, speech_detector, progress)
        config = self.runtime.load_model(PromptEmbeddings).config
        for target, results in state.list_targets(Modality.speech):
            result = search_transcript(store, state.transcript, target.text, config)
            results.add_result(result, Modality.speech)

    def _apply_exclusions(self, state: SearchState) -> MergedResults:
        included = state.included
        excluded = state.excluded
        times = included.times
        is_allowed = np.ones(len(times), bool)
        for moment in excluded.moments:
            is_allowed &= (times < moment.start) | (moment.end < times)
        searched_modalities = state.plan.get_searched_modalities()
        if state.plan.included or not searched_modalities:
            moments = subtract_moments(included.moments, excluded.moments)
            candidates = subtract_moments(included.candidates, excluded.moments)
            return MergedResults(times, included.saliency * is_allowed, moments, candidates)
        modality = next(modality for modality in Modality if modality in searched_modalities)
        edges = [self.clip.start, self.clip.end]
        if modality is Modality.picture:
            keyframes = load_keyframes(self.runtime.features, self.clip)
            shots = load_shots(self.runtime.features, self.clip, self.runtime.load_shot_detector())
            edges = segment_events(keyframes, self.runtime.load_model(EventEncoder), shots=shots).edges
        saliency = (1 - excluded.saliency) * is_allowed
        moments = find_remaining_moments(edges, excluded.moments, times, saliency, modality)
        return MergedResults(times, saliency, moments)


def _match_sound_classes(
    runtime: Runtime, projection: WeightsSource, text: str, is_about_audio: bool
) -> ClassifierMatch:
    class_names = runtime.load_sound_model(projection).class_names
    matcher = runtime.load_prompt_encoder().get_class_matcher(class_names)
    return matcher.match_classifier_classes(text, is_about_audio)


def _infer_method(runtime: Runtime, weights: WeightsSource) -> Method:
    """Return the first method that `weights` has. If none, loading the default method reports the error."""
    if weights is not None:
        for method, model_class in MODEL_CLASSES.items():
            with suppress(InputError):
                runtime.load_model(model_class, weights)
                return method
    return DEFAULT_METHOD


def _select_modalities(
    runtime: Runtime, clip: Clip, query: str, requested_modalities: Iterable[Modality | str] | str
) -> tuple[Modality, ...]:
    """Return the requested modalities that the clip has and that can search for the query."""
    is_video = clip.media_type is MediaType.video
    modalities = tuple(
        modality
        for modality in Modality.parse_list(requested_modalities)
        if (is_video if modality is Modality.picture else clip.has_audio)
    )
    if not modalities:
        if clip.has_audio:
            reason = "has no moving picture"
        elif is_video:
            reason = "has no sound"
        else:
            reason = "is a photo"
        raise InputError(
            f"{clip.name} {reason}, so there is nothing to search; choose another clip or sense."
        )
    if Modality.picture in modalities and Modality.speech in modalities:
        try:
            encode_query(runtime.load_prompt_encoder(), query)
        except InputError:  # too many tokens, as in a long quotation in a script that is spelt out in bytes
            return tuple(modality for modality in modalities if modality is not Modality.picture)
    return modalities
