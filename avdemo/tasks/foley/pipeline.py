"""`generate_sound`: analyse the visuals once, then render a track for any seed or list of cues."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from avdemo.core.choices import check_seed
from avdemo.core.text import normalize_text
from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.media import Clip
from avdemo.models.base import EncoderRole
from avdemo.ontology.classes import ROOM_TONE
from avdemo.progress import Progress, ignore_progress, scale_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.foley.cue_planning import plan_cues
from avdemo.tasks.foley.cue_rendering import CueRenderer
from avdemo.tasks.foley.cue_sheet import CueSheet, CueSource
from avdemo.tasks.foley.cues import Cue
from avdemo.tasks.foley.engine import SoundEngine
from avdemo.tasks.foley.im2wav.engine import Im2WavEngine
from avdemo.tasks.foley.im2wav.model import Im2Wav
from avdemo.tasks.foley.im2wav.sampling import DEFAULT_GUIDANCE, DEFAULT_TEMPERATURE, SamplingOptions
from avdemo.tasks.foley.prompts import interpret_prompt
from avdemo.tasks.foley.result import Engine, Soundtrack
from avdemo.tasks.foley.sample_engine import LibraryEngine
from avdemo.tasks.foley.sample_library import LibrarySource, open_library
from avdemo.tasks.foley.scene_analysis import analyze_scenes
from avdemo.tasks.foley.source_detection import detect_sources
from avdemo.tasks.foley.source_motion import SourceTracker
from avdemo.tasks.foley.source_selection import resolve_supported_class, select_sources, select_suggestions
from avdemo.tasks.foley.spec import FoleyOptions
from avdemo.tasks.foley.timeline import VisualTimeline
from avdemo.weights import WeightsSource

DEFAULT_ENGINE = Engine.library
GUIDANCE_RANGE = (0.0, 10.0)
TEMPERATURE_RANGE = (0.1, 2.0)
MAX_PROMPT_LENGTH = 200  # characters


@validate_arguments
def generate_sound(
    clip: Clip | Sequence[Clip],
    engine: Engine | str | None = None,
    seed: int = 0,
    *,
    prompt: str | None = None,
    cues: CueSource = None,
    length: float | None = None,
    guidance: float = DEFAULT_GUIDANCE,
    temperature: float = DEFAULT_TEMPERATURE,
    low_only: bool = False,
    per_frame: bool = True,
    library: LibrarySource = None,
    weights: WeightsSource = None,
    progress: Progress = ignore_progress,
    runtime: Runtime | None = None,
) -> Soundtrack:
    """Generate an audio track for a video, a photo or a slideshow.

    Args:
        clip: A video, a photo, or a list of up to 1,000 photos.
        engine: "library" arranges recorded samples, and "im2wav" generates audio. The default is "library",
            or "im2wav" if `weights` is given.
        seed: The same seed gives the same track.
        prompt: Up to 200 characters of English that request or exclude sounds, such as "rain, no music".
        cues: The cues to play instead of detected ones: a list such as `Soundtrack.cues`, or the path of a
            cues.json, whose settings replace the arguments that have their default values.
        length: Seconds for each photo, from 0.5. The default is 5, or the duration of a single photo's audio
            track. A video keeps its duration.
        guidance: Im2Wav's classifier-free guidance scale, from 0 to 10.
        temperature: Im2Wav's sampling temperature, from 0.1 to 2.
        low_only: Im2Wav's ablation without the Up transformer.
        per_frame: False is Im2Wav's ablation with one embedding for the whole clip.
        library: A directory or a list of audio files that replaces the shipped library. The list may include
            a recordings.json that describes the files.
        weights: Im2Wav weights from `avdemo train im2wav`, as a file or its directory.
        progress: Called with the completed fraction, from 0 to 1.
        runtime: The encoders, weights and feature cache. The default follows the environment variables.

    Returns:
        The track, which starts at the clip's in point. It is silent if the frames show no scene, and
        nothing is requested.

    Raises:
        InputError: A clip has no frames, a video is listed with other clips, an argument is out of range,
            `library` or `weights` is unusable or is given for the other engine, a cue is invalid, or
            both `cues` and `prompt` are given.
        ModelError: An encoder cannot be loaded.
    """
    check_seed(seed)
    _check_range("guidance", guidance, *GUIDANCE_RANGE)
    _check_range("temperature", temperature, *TEMPERATURE_RANGE)
    settings: dict[str, Any] = {
        "engine": engine or (None if weights is None else Engine.im2wav),
        "seed": seed,
        "length": length,
        "guidance": guidance,
        "temperature": temperature,
        "low_only": low_only,
        "per_frame": per_frame,
    }
    sheet = None
    if cues is not None:
        if prompt:
            raise InputError(f"prompt cannot be combined with cues, got prompt={prompt!r}; omit one.")
        sheet = CueSheet.from_source(cues)
        settings = _merge_settings(settings, sheet, library, weights)
    plan = SoundtrackPlan.from_timeline(
        VisualTimeline.from_clips(clip, settings["length"]),
        settings["engine"],
        prompt,
        library,
        weights,
        scale_progress(progress, 0, 0.7),
        sampling=create_sampling_options(
            settings["guidance"], settings["temperature"], settings["low_only"], settings["per_frame"]
        ),
        runtime=resolve_runtime(runtime),
    )
    if sheet is None:
        return plan.synthesize(seed, scale_progress(progress, 0.7, 1))
    plan = replace(plan.replace_cues(sheet.cues, sheet.suggestions), unsupported_names=[])
    return plan.render_track(settings["seed"], scale_progress(progress, 0.7, 1))


def create_sampling_options(
    guidance: float, temperature: float, low_only: bool, per_frame: bool
) -> SamplingOptions:
    """The arguments are those of `generate_sound`."""
    return SamplingOptions(
        float(guidance), float(temperature), use_up_prior=not low_only, use_per_frame_conditioning=per_frame
    )


@dataclass(frozen=True)
class SoundtrackPlan:
    """A timeline's cues for seed 0, and the renderer that caches their audio."""

    timeline: VisualTimeline
    prompt: str
    engine: Engine
    renderer: CueRenderer
    cues: list[Cue]
    suggestions: list[Cue]
    unsupported_names: list[str]  # detected or requested, but unknown to the engine
    interpretation: str
    provenance: dict[str, Any]
    custom_argument: str | None  # "library" or "weights", if one was given
    runtime: Runtime

    @classmethod
    def from_timeline(
        cls,
        timeline: VisualTimeline,
        engine: Engine | str | None = None,
        prompt: str | None = None,
        library: LibrarySource = None,
        weights: WeightsSource = None,
        progress: Progress = ignore_progress,
        *,
        sampling: SamplingOptions | None = None,
        runtime: Runtime,
    ) -> Self:
        """The arguments are those of `generate_sound`. Only Im2Wav uses `sampling`."""
        engine = _resolve_engine(engine, library, weights)
        prompt = normalize_text(prompt or "", "prompt", MAX_PROMPT_LENGTH)
        sound_engine: SoundEngine
        if engine is Engine.im2wav:
            model = runtime.load_model(Im2Wav, weights)
            sound_engine = Im2WavEngine(model, sampling or SamplingOptions(), runtime)
            provenance = runtime.describe_provenance(EncoderRole.image, weights=model.digest)
            custom_argument = None if weights is None else "weights"
        else:
            sound_engine = LibraryEngine(
                open_library(library, runtime, scale_progress(progress, 0, 0.1)), runtime
            )
            provenance = runtime.describe_provenance(EncoderRole.image)
            custom_argument = None if library is None else "library"
        supported_classes = [*dict.fromkeys([*sound_engine.supported_classes, ROOM_TONE])]
        parsed_prompt = interpret_prompt(
            prompt, supported_classes, runtime.load_prompt_encoder(), sound_engine.accepts_description
        )
        scenes = analyze_scenes(timeline, supported_classes, runtime, scale_progress(progress, 0.1, 1))
        main_detections, ambience_detections = detect_sources(scenes)
        tracker = SourceTracker(scenes, [*main_detections, *ambience_detections])
        sources, unsupported_names = select_sources(
            main_detections,
            ambience_detections,
            parsed_prompt,
            [*supported_classes, *parsed_prompt.unlisted_classes],
        )
        suggestions = select_suggestions(main_detections, sources, parsed_prompt, supported_classes)
        return cls(
            timeline=timeline,
            prompt=prompt,
            engine=engine,
            renderer=CueRenderer(sound_engine, supported_classes, tracker),
            cues=plan_cues(sources, parsed_prompt.texts_by_class, tracker),
            suggestions=plan_cues(suggestions, {}, tracker),
            unsupported_names=unsupported_names,
            interpretation=parsed_prompt.describe(),
            provenance=provenance,
            custom_argument=custom_argument,
            runtime=runtime,
        )

    @property
    def supported_classes(self) -> list[str]:
        return self.renderer.supported_classes

    def resolve_name(self, text: str) -> tuple[str, str]:
        """Return the label and the description of a cue for typed `text`, such as "a puppy whimpering"."""
        if text in self.supported_classes:
            return text, ""
        prompt = interpret_prompt(text, self.supported_classes, self.runtime.load_prompt_encoder())
        for request in prompt.requests + prompt.additions:
            for name in request:
                if resolve_supported_class(name, self.supported_classes):
                    return name, prompt.texts_by_class.get(name, "")
        if self.renderer.can_render(Cue(text, 0, 1, description=text)):
            return text, text
        raise InputError(f"The {self.engine} engine has no sound for “{text}”; try a name from the list.")

    def replace_cues(self, cues: Sequence[Cue], suggestions: Sequence[Cue]) -> Self:
        """Return the plan with edited cues. Raises InputError if a cue does not fit the timeline."""
        return replace(self, cues=self.renderer.normalize_cues(cues), suggestions=list(suggestions))

    def synthesize(self, seed: int, progress: Progress = ignore_progress) -> Soundtrack:
        """Return the track in which `seed` is added to every cue's seed."""
        cues = [cue.offset_seed(seed) for cue in self.cues]
        suggestions = [cue.offset_seed(seed) for cue in self.suggestions]
        return replace(self, cues=cues, suggestions=suggestions).render_track(seed, progress)

    def render_track(self, seed: int, progress: Progress = ignore_progress) -> Soundtrack:
        """Return the track of the cues as they are. `seed` is only recorded."""
        rendered_cues = self.renderer.render_cues(self.cues, progress)
        progress(1.0)
        unsupported_labels = [cue.label for cue in self.cues if not self.renderer.can_render(cue)]
        return Soundtrack(
            engine=self.engine,
            seed=int(seed),
            cues=list(self.cues),
            suggestions=list(self.suggestions),
            unvoiced=[*dict.fromkeys([*self.unsupported_names, *unsupported_labels])],
            timeline=self.timeline,
            rendered_cues=rendered_cues,
            settings={"prompt": self.prompt or None, **self.renderer.engine.settings},
            provenance=self.provenance,
            custom_argument=self.custom_argument,
            interpretation=self.interpretation,
        )


def _merge_settings(
    arguments: dict[str, Any], sheet: CueSheet, library: LibrarySource, weights: WeightsSource
) -> dict[str, Any]:
    """Return `arguments`, with the sheet's settings for those that have their default values."""
    defaults = vars(FoleyOptions())
    settings = arguments | {
        name: value for name, value in sheet.settings.items() if arguments[name] == defaults[name]
    }
    if library is not None and arguments["engine"] is None:
        settings["engine"] = Engine.library
    is_same_engine = settings["engine"] == sheet.settings.get("engine")
    if sheet.requires and is_same_engine and library is None and weights is None:
        raise InputError(
            f"cues were saved with custom {sheet.requires} files; pass the same {sheet.requires}, "
            'or remove "requires" from the file.'
        )
    return settings


def _resolve_engine(engine: Engine | str | None, library: LibrarySource, weights: WeightsSource) -> Engine:
    engine = Engine(engine or (DEFAULT_ENGINE if weights is None else Engine.im2wav))
    if engine is Engine.im2wav and library is not None:
        raise InputError("library is for the library engine, but engine is 'im2wav'.")
    if engine is Engine.library and weights is not None:
        raise InputError("weights is for the im2wav engine, but engine is 'library'.")
    return engine


def _check_range(name: str, value: float, minimum: float, maximum: float) -> None:
    if not minimum <= value <= maximum:
        raise InputError(f"{name} must be from {minimum:g} to {maximum:g}, got {value:g}.")
