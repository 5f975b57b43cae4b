"""Choose the sources to synthesize, from the detections and the prompt."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from avdemo.ontology.classes import SOUND_CLASSES, Role, get_role
from avdemo.tasks.foley.prompts import ParsedPrompt, Request
from avdemo.tasks.foley.source_detection import MIN_VISIBLE_PROBABILITY, Detection

MIN_ALTERNATIVE_RATIO = 0.5  # of an unsupported class's probability, from which another class replaces it
MAX_FALLBACK_DEPTH = 2


@dataclass(frozen=True)
class Source:
    """A sound source in a `Soundtrack`.

    Attributes:
        kind: Its sound class, such as "dog".
        start: Seconds on the video's clock, or from the first photo.
        end: Seconds on the same clock.
        score: The probability that it is visible, from 0 to 1.
        voice: The class whose audio it gets: `kind`, or a similar class if the engine lacks that one.
        prompted: Whether the prompt requested it.
    """

    kind: str
    start: float
    end: float
    score: float
    voice: str
    prompted: bool = False

    @property
    def role(self) -> Role:
        """How its class is mixed and timed."""
        return get_role(self.kind)


def resolve_supported_class(sound_class: str, supported_classes: Collection[str]) -> str:
    """Return `sound_class` or the first of its chain of fallbacks that is supported, or else ""."""
    for _ in range(MAX_FALLBACK_DEPTH + 1):
        if sound_class in supported_classes:
            return sound_class
        if sound_class in SOUND_CLASSES:
            sound_class = SOUND_CLASSES[sound_class].fallback or sound_class
    return ""


def select_sources(
    main_detections: list[Detection],
    ambience_detections: list[Detection],
    prompt: ParsedPrompt,
    supported_classes: Collection[str],
) -> tuple[list[Source], list[str]]:
    """Return the sources in order of time, and the names that are detected or requested but unsupported.

    A requested ambience replaces the detected ambience, and other requests replace the other sources.
    """
    selector = _SourceSelector(prompt, supported_classes)
    foreground = [source for detection in main_detections for source in selector.iter_detected(detection)]
    ambience = [
        selector.create_detected_source(detection.sound_class, detection)
        for detection in ambience_detections
        if detection.sound_class
    ]
    detected_sources = foreground + ambience
    requests = [*prompt.requests]
    substitutes = []
    for replaced_classes, request in prompt.substitutions:
        spans = [
            (source.start, source.end)
            for source in detected_sources
            if replaced_classes & {source.kind, source.voice}
        ]
        substitutes += [selector.create_prompted_source(request, *span) for span in spans]
        if not spans:
            requests.append(request)
    # "Only the dog" keeps it where it is detected; "only rain", with none detected, adds it.
    additions = prompt.additions + [
        request
        for request in prompt.retentions
        if not any(source.kind in request for source in detected_sources)
    ]

    ambience_requests = [request for request in requests if get_role(request[0]) is Role.ambience]
    foreground_requests = [request for request in requests if request not in ambience_requests]
    if foreground_requests:
        retained_classes = set[str]().union(*prompt.retentions)
        foreground = [source for source in foreground if source.kind in retained_classes]
        for detection in main_detections:
            foreground += selector.iter_requested(detection, foreground_requests)
    if ambience_requests:
        ambience = []
    sources = foreground + ambience + substitutes
    sources += [
        selector.create_prompted_source(request, main_detections[0].start, main_detections[-1].end)
        for request in ambience_requests + additions
    ]

    sources = [source for source in sources if not prompt.excluded_classes & {source.kind, source.voice}]
    if prompt.is_exclusive:
        sources = [source for source in sources if source.kind in prompt.get_named_classes()]
    unsupported_classes = dict.fromkeys(source.kind for source in sources if not source.voice)
    supported_sources = _merge_sources([source for source in sources if source.voice])
    return supported_sources, [*prompt.unknown_requests, *unsupported_classes]


def select_suggestions(
    detections: list[Detection],
    sources: list[Source],
    prompt: ParsedPrompt,
    supported_classes: Collection[str],
) -> list[Source]:
    """Return the doubtful sources that the engine supports, the prompt allows, and `sources` lacks."""
    if prompt.is_exclusive or any(get_role(request[0]) is not Role.ambience for request in prompt.requests):
        return []
    selector = _SourceSelector(prompt, supported_classes)
    suggestions = [
        selector.create_detected_source(name, detection)
        for detection in detections
        for name in detection.suggestions
        if not any(
            source.kind == name and source.start < detection.end and detection.start < source.end
            for source in sources
        )
    ]
    return _merge_sources(
        [
            source
            for source in suggestions
            if source.voice and not prompt.excluded_classes & {source.kind, source.voice}
        ]
    )


@dataclass(frozen=True)
class _SourceSelector:
    prompt: ParsedPrompt
    supported_classes: Collection[str]

    def create_prompted_source(self, request: Request, start: float, end: float) -> Source:
        return self._create_source(self._choose_default_class(request), start, end, 0.0, prompted=True)

    def create_detected_source(self, sound_class: str, detection: Detection) -> Source:
        return self._create_source(
            sound_class, detection.start, detection.end, detection.probabilities[sound_class]
        )

    def iter_detected(self, detection: Detection) -> Iterator[Source]:
        """Yield the detection's sources. For the main one, a supported class is preferred."""
        detected_class = detection.sound_class
        if not detected_class:
            return
        probabilities = detection.probabilities
        min_probability = MIN_ALTERNATIVE_RATIO * probabilities[detected_class]
        alternatives = [
            name
            for name, probability in probabilities.items()
            if probability >= min_probability and name not in detection.suggestions
        ]
        main_class = next(filter(self._is_supported, (detected_class, *alternatives)), detected_class)
        for name in dict.fromkeys([main_class, *detection.companions]):
            yield self.create_detected_source(name, detection)

    def iter_requested(self, detection: Detection, requests: list[Request]) -> Iterator[Source]:
        """Yield the requested sources that are visible during the detection, or else all of them."""

        def get_probability(name: str) -> float:
            return 0.0 if name in self.prompt.excluded_classes else detection.probabilities.get(name, 0.0)

        best_classes = [max(request, key=get_probability) for request in requests]
        visible_classes = [name for name in best_classes if get_probability(name) >= MIN_VISIBLE_PROBABILITY]
        for name in visible_classes or map(self._choose_default_class, requests):
            yield self._create_source(
                name, detection.start, detection.end, get_probability(name), prompted=True
            )

    def _choose_default_class(self, request: Request) -> str:
        """Return the first class of `request` that is supported and not excluded, or else its first."""
        candidates = (
            name for name in request if name not in self.prompt.excluded_classes and self._is_supported(name)
        )
        return next(candidates, request[0])

    def _is_supported(self, sound_class: str) -> bool:
        return bool(resolve_supported_class(sound_class, self.supported_classes))

    def _create_source(
        self, sound_class: str, start: float, end: float, score: float, prompted: bool = False
    ) -> Source:
        supported_class = resolve_supported_class(sound_class, self.supported_classes)
        return Source(sound_class, start, end, score, supported_class, prompted)


def _merge_sources(sources: list[Source]) -> list[Source]:
    """Merge adjacent or overlapping sources of one class, so that their audio continues across a cut."""
    merged_sources: list[Source] = []
    for source in sorted(sources, key=lambda source: (source.kind, source.start)):
        previous = merged_sources[-1] if merged_sources else None
        if previous and previous.kind == source.kind and source.start <= previous.end:
            merged_sources[-1] = replace(
                previous,
                end=max(previous.end, source.end),
                score=max(previous.score, source.score),
                prompted=previous.prompted or source.prompted,
            )
        else:
            merged_sources.append(source)
    return sorted(merged_sources, key=lambda source: (source.start, source.role is Role.ambience))
