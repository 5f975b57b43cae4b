"""`avdemo evaluate foley`: the codec, the class of generated audio, the detected sources and onset timing."""

from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.media import Clip, load
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.models.base import SAMPLE_RATE, AudioEncoder
from avdemo.models.whisper_encoder import WHISPER_SMALL, WhisperAudioEncoder
from avdemo.ontology.classes import PERCUSSION_CLASSES, Role, get_role, resolve_label
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.foley.evaluate_bandwidth import evaluate_bandwidth
from avdemo.tasks.foley.evaluate_photos import evaluate_photos
from avdemo.tasks.foley.evaluate_prompts import evaluate_prompts
from avdemo.tasks.foley.evaluate_sources import evaluate_sources
from avdemo.tasks.foley.evaluation_classifier import (
    MIN_RECORDINGS_PER_CLASS,
    EvaluationClassifier,
    WindowEmbedder,
)
from avdemo.tasks.foley.im2wav.codec import Codec
from avdemo.tasks.foley.im2wav.model import Im2Wav
from avdemo.tasks.foley.im2wav.vocoder import compute_spectrogram, invert_spectrogram
from avdemo.tasks.foley.loudness import detect_onsets
from avdemo.tasks.foley.metrics import ONSET_TOLERANCE_SECONDS, compute_chance_matches, count_matched_onsets
from avdemo.tasks.foley.pipeline import generate_sound
from avdemo.tasks.foley.result import Engine
from avdemo.training.manifest import read_manifests
from avdemo.training.report import Baseline, EvaluationReport, Metric, MetricResult, ReportSection
from avdemo.weights import WeightsSource

SECTION_KEYS = "classifier", "codec", "bandwidth", "photos", "prompts", "sources", "onsets"
ONSET_VALIDATION_INTERVAL = 3  # one clip in this many is for validation


def evaluate_foley(
    data_directory: Path,
    split: str = "test",
    weights: WeightsSource = None,
    projection: WeightsSource = None,
    sections: str | None = None,
    *,
    evaluation_encoder: AudioEncoder | None = None,
    runtime: Runtime | None = None,
) -> EvaluationReport:
    """Evaluate both engines.

    Args:
        data_directory: Has sounds/, imagehear/ and clips/, each with manifests.
        split: "test" or "val".
        weights: Im2Wav's weights. By default, the shipped ones.
        projection: The weights of the sound classifier, for the CLIP score.
        sections: Some of SECTION_KEYS, separated by commas. By default, all.
        evaluation_encoder: The evaluation classifier's encoder. By default, Whisper-small.
        runtime: By default, the shared runtime.

    Returns:
        The sections that the data allows. "codec" and "bandwidth" are for the test split only.

    Raises:
        InputError: There are too few reference recordings, or no photo of their classes.
    """
    runtime = resolve_runtime(runtime)
    keys = SECTION_KEYS if sections is None else [key.strip() for key in sections.split(",")]
    if not {*keys} <= {*SECTION_KEYS}:
        raise InputError(f"sections must be a list of {', '.join(SECTION_KEYS)}, got {sections!r}.")
    results = []
    if {*keys} - {"prompts", "sources", "onsets"}:
        model = runtime.load_model(Im2Wav, weights)
        encoder = evaluation_encoder or WhisperAudioEncoder(runtime.devices, WHISPER_SMALL)
        classifier = EvaluationClassifier.from_directory(
            data_directory / "sounds", WindowEmbedder(encoder, runtime.features)
        )
        results.append(_evaluate_classifier(classifier))
        if "codec" in keys and split == "test":
            results.append(_evaluate_codec(model.codec, classifier))
        if "bandwidth" in keys and split == "test" and model.bandwidth_extender:
            paths = [row.get_path() for row in classifier.rows]
            results.append(evaluate_bandwidth(model.bandwidth_extender, paths))
        if "photos" in keys:
            results.append(evaluate_photos(data_directory, split, classifier, weights, projection, runtime))
    if "prompts" in keys:
        results.append(evaluate_prompts(runtime.load_model(Im2Wav, weights), split, runtime))
    if "sources" in keys and (section := evaluate_sources(data_directory / "clips", split, runtime)):
        results.append(section)
    if "onsets" in keys and (impact_clips := _load_impact_clips(data_directory / "clips", split)):
        results.append(_evaluate_onsets(impact_clips, weights, runtime))
    return EvaluationReport(task="foley", split=split, sections=results)


def _evaluate_classifier(classifier: EvaluationClassifier) -> ReportSection:
    chance = _get_chance_baseline(classifier)
    recalls = [classifier.compute_reference_accuracy([index]) for index in range(len(classifier.class_names))]
    overall_result = MetricResult(
        metric=Metric.balanced_accuracy,
        value=float(np.mean(recalls)),
        sample_size=len(classifier.labels),
        baseline=chance,
    )
    class_results = [
        MetricResult(metric=Metric.recall, value=recall, sample_size=count, baseline=chance, subset=name)
        for name, recall, count in zip(
            classifier.class_names, recalls, np.bincount(classifier.labels).tolist(), strict=True
        )
    ]
    encoder_name = classifier.embedder.encoder.spec.repo_id
    title = f"The evaluation classifier, a linear probe on {encoder_name}, cross-validated on real recordings"
    return ReportSection(key="classifier", title=title, results=[overall_result, *class_results])


@torch.inference_mode()
def _evaluate_codec(codec: Codec, classifier: EvaluationClassifier) -> ReportSection:
    """Classify reconstructions of each class's first recordings, with their out-of-fold probes."""
    indices = [
        index
        for label in range(len(classifier.class_names))
        for index in np.flatnonzero(classifier.labels == label)[:MIN_RECORDINGS_PER_CLASS]
    ]
    predictions = defaultdict[str, list[int]](list)
    for index in tqdm(indices, "Codec", disable=None):
        predictions["real recordings"].append(classifier.out_of_fold_logits[index].argmax())
        waveform = load(classifier.rows[index].get_path()).sound(SAMPLE_RATE)
        low_tokens, up_codes = codec.encode_spectrogram(compute_spectrogram(torch.from_numpy(waveform)))
        for method, codes in {"Low and Up": up_codes, "Low only": None}.items():
            spectrogram = codec.decode_tokens(low_tokens, codes)
            reconstruction = invert_spectrogram(spectrogram, torch.Generator().manual_seed(0)).numpy()
            embeddings = classifier.embedder.embed_waveform(reconstruction)
            logits = classifier.out_of_fold_probes[index].compute_logits(embeddings)
            predictions[method].append(int(logits.argmax()))
    results = [
        MetricResult(
            metric=Metric.accuracy,
            value=float(np.mean(classifier.labels[indices] == predicted_labels)),
            sample_size=len(indices),
            baseline=_get_chance_baseline(classifier),
            method=method,
        )
        for method, predicted_labels in predictions.items()
    ]
    return ReportSection(key="codec", title="The codec's reconstructions", results=results)


def _get_chance_baseline(classifier: EvaluationClassifier) -> Baseline:
    return Baseline(name="chance", value=1 / len(classifier.class_names))


def _load_impact_clips(clips_directory: Path, split: str) -> list[Clip]:
    """Validation takes a third of the clips, none of them marked "test". The test split is all the others.

    Percussion is excluded, since its onsets are so dense that any timing matches.
    """
    labeled_rows = [(row, resolve_label(row.label)) for row in read_manifests(clips_directory)]
    rows = [
        row for row, name in labeled_rows if get_role(name) is Role.struck and name not in PERCUSSION_CLASSES
    ]
    candidates = [row for row in rows if row.split != "test"]
    validation_count = len(rows) // ONSET_VALIDATION_INTERVAL if candidates else 0
    validation_rows = [
        candidates[index * len(candidates) // validation_count] for index in range(validation_count)
    ]
    return [load(row.get_path()) for row in rows if (row in validation_rows) == (split == "val")]


def _evaluate_onsets(clips: list[Clip], weights: WeightsSource, runtime: Runtime) -> ReportSection:
    reference_onsets = [detect_onsets(clip.sound(OUTPUT_SAMPLE_RATE)) for clip in clips]
    reference_count = sum(map(len, reference_onsets))
    results = []
    for engine in Engine:
        engine_weights = weights if engine is Engine.im2wav else None
        generated_count = 0
        match_count = 0
        chance_match_count = 0.0
        for clip, reference_times in zip(tqdm(clips, engine, disable=None), reference_onsets, strict=True):
            times = detect_onsets(
                generate_sound(clip, engine, weights=engine_weights, runtime=runtime).samples
            )
            generated_count += len(times)
            match_count += count_matched_onsets(reference_times, times)
            chance_match_count += compute_chance_matches(reference_times, len(times), clip.duration)
        baseline = Baseline(
            name=f"{generated_count} random onsets", value=chance_match_count / max(reference_count, 1)
        )
        recall = match_count / reference_count if reference_count else None
        results.append(
            MetricResult(
                metric=Metric.recall,
                value=recall,
                sample_size=reference_count,
                baseline=baseline,
                method=str(engine),
            )
        )
    title = (
        f"Real onsets with a generated one within {ONSET_TOLERANCE_SECONDS} s, in {len(clips)} clips; "
        "the baseline has as many onsets as the engine"
    )
    return ReportSection(key="onsets", title=title, results=results)
