"""Training of EaTR and Moment-DETR."""

import sys
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np
import torch

from avdemo.errors import DamagedFileError, InputError
from avdemo.models.base import SentenceEncoder
from avdemo.models.uboco import EventEncoder
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.grounding.captioned_videos import (
    SAMPLE_VIDEO_COUNT,
    VALIDATION_VIDEO_COUNT,
    CaptionEmbeddings,
    find_caption_directory,
    iter_word_embeddings,
    read_captioned_queries,
)
from avdemo.tasks.grounding.dataset import (
    ExampleBuilder,
    GroundingExample,
    extract_object_queries,
    remove_subjects,
)
from avdemo.tasks.grounding.losses import compute_grounding_loss, compute_rating_loss
from avdemo.tasks.grounding.model import (
    CURRENT_ARCHITECTURE,
    MAX_TEXT_TOKENS,
    MODEL_CLASSES,
    GroundingBatch,
    GroundingConfig,
    Method,
)
from avdemo.training.artifacts import read_checkpoint, save_trained_model
from avdemo.training.moment_dataset import VALIDATION_DIVISOR, MomentDataset, MomentQuery, VideoKeyframes
from avdemo.training.trainer import DEFAULT_STAGE_NAME, WORK_DIRECTORY_NAME, TrainingStage, run_stages
from avdemo.weights import migrate_keys

BATCH_SIZE = 32
LEARNING_RATE = 1.5e-3
MAX_GRADIENT_NORM = 1.0
MAX_TRAIN_SEQUENCES = 200
MAX_VALIDATION_SEQUENCES = 30
WORD_AUGMENTATION_COUNT = 4  # random parts of each rated video
SENTENCE_AUGMENTATION_COUNT = 12
TEXT_VALIDATION_DIVISOR = 4 * VALIDATION_DIVISOR  # for the queries that have no video
TEXT_BATCH_SIZE = 1024  # bounds the memory of float32 token embeddings
# Relative frequencies in a batch, among the example types that the data allows.
SAMPLING_WEIGHTS = {
    "labelled": 0.6,
    "rated": 1.0,
    "joined": 0.3,
    "actions": 0.9,
    "captions": 0.03,
    "objects": 0.08,
}
TEXT_SWAP_PROBABILITY = 0.8

type ExampleSampler = Callable[[np.random.Generator], GroundingExample]


def train_grounding_model(
    method: Method | str,
    data_directories: Sequence[Path],
    output_directory: Path,
    steps: int = 1000,
    seed: int = 0,
    runtime: Runtime | None = None,
) -> Path:
    """Train, or resume an interrupted run in `output_directory`, and return the path of the weights.

    `data_directories` may also contain JSON Lines files, and the directory of QVHighlights by captions.
    """
    if Method(method) not in MODEL_CLASSES:
        raise InputError(f"method must be one of {', '.join(MODEL_CLASSES)} for training, got '{method}'.")
    runtime = resolve_runtime(runtime)
    dataset = MomentDataset.from_sources(data_directories)
    queries = [query for query in dataset.queries if query.split != "test"]
    video_query_count = sum(query.video_path is not None for query in queries)
    if not video_query_count:
        raise InputError('No query has a video; give a JSONL file, and the directory with each "vid" in it.')
    print(f"{len(queries)} queries, of which {video_query_count} have a video", file=sys.stderr)
    train_videos, validation_videos = dataset.extract_keyframes(runtime.features)
    train_queries = _select_queries(queries, train_videos, is_validation=False)
    validation_queries = _select_queries(queries, validation_videos, is_validation=True)
    config = _select_config(Method(method), output_directory, runtime)
    builder = ExampleBuilder(runtime.encoders.image, runtime.load_model(EventEncoder), config)
    rng = np.random.default_rng(seed)
    train_samplers = _build_samplers(
        builder, train_queries, train_videos, min(MAX_TRAIN_SEQUENCES, steps), rng
    )
    validation_samplers = _build_samplers(
        builder, validation_queries, validation_videos, min(MAX_VALIDATION_SEQUENCES, steps), rng
    )
    if not (train_samplers and validation_samplers):
        raise InputError("Too few videos have a query; give queries for at least 10 videos.")
    caption_directory = find_caption_directory(data_directories)
    if caption_directory:
        train_examples, validation_examples = _load_rated_examples(builder, caption_directory, runtime, rng)
        train_samplers["rated"] = partial(_sample_with_other_text, train_examples, train_queries)
        validation_samplers["rated"] = partial(
            _sample_with_other_text, validation_examples, validation_queries
        )
    tokens_by_text = _encode_all_texts(runtime.encoders.sentence, queries)
    torch.manual_seed(seed)
    model = MODEL_CLASSES[Method(method)](config)
    device = runtime.devices.local_device

    def compute_loss(
        samplers: dict[str, ExampleSampler], is_training: bool, rng: np.random.Generator
    ) -> torch.Tensor:
        torch.manual_seed(rng.integers(2**31))  # for dropout, so that a resumed run equals an unbroken one
        weights = np.array([SAMPLING_WEIGHTS[name] for name in samplers])
        sampler_names = rng.choice(list(samplers), BATCH_SIZE, p=weights / weights.sum())
        examples = [samplers[name](rng) for name in sampler_names]
        windows, texts, target_spans, ratings = zip(*examples, strict=True)
        tokens = [tokens_by_text[text] for text in texts]
        batch = GroundingBatch.from_examples(windows, tokens, config.query_count)
        output = model.train(is_training)(batch.to_device(device))
        events = [window.find_events(config.query_count) for window in windows]
        return compute_grounding_loss(output, target_spans, events) + compute_rating_loss(
            output.saliency, ratings
        )

    stage = TrainingStage(
        module=model,
        train_loss=partial(compute_loss, train_samplers, True),
        validation_loss=partial(compute_loss, validation_samplers, False),
        steps=steps,
        learning_rate=LEARNING_RATE,
        max_gradient_norm=MAX_GRADIENT_NORM,
    )
    query_values = [(query.text, query.windows.tolist(), query.video_path) for query in queries]
    data_values = [query_values, [list(train_videos), list(validation_videos)]]
    fingerprint = zlib.crc32(ascii([*data_values, "rated"] if caption_directory else data_values).encode())
    report = run_stages(
        model.model_type,
        [stage],
        output_directory=output_directory,
        seed=seed,
        data_fingerprint=fingerprint,
        device=device,
        migrate_state_dict=lambda _, state_dict: migrate_keys(state_dict, model.key_migrations),
    )
    metadata = {
        "seed": seed,
        "queries": len(queries),
        "videos": len(train_videos) + len(validation_videos),
        "training": report.stages[DEFAULT_STAGE_NAME].to_metadata(),
    }
    return save_trained_model(model, output_directory, runtime.encoders, metadata)


def _select_config(method: Method, output_directory: Path, runtime: Runtime) -> GroundingConfig:
    """Return the current architecture, unless an earlier release left a checkpoint to resume."""
    checkpoint_path = output_directory / WORK_DIRECTORY_NAME / f"{method}.checkpoint"
    with suppress(DamagedFileError):  # the trainer reports it, and restarts
        if (
            checkpoint_path.is_file()
            and "pointer.key.weight" not in read_checkpoint(checkpoint_path)["network"]
        ):
            return GroundingConfig.from_encoders(runtime.encoders)
    return GroundingConfig.from_encoders(runtime.encoders, **CURRENT_ARCHITECTURE)


def _load_rated_examples(
    builder: ExampleBuilder, directory: Path, runtime: Runtime, rng: np.random.Generator
) -> tuple[list[GroundingExample], list[GroundingExample]]:
    """Return the training and validation examples of QVHighlights by captions."""
    queries = read_captioned_queries(directory, "train")
    embed_query = partial(CaptionEmbeddings.from_sentences, store=runtime.features)
    video_ids = list(dict.fromkeys(query.video_id for query in queries))
    sampled_ids = set(video_ids[: SAMPLE_VIDEO_COUNT - VALIDATION_VIDEO_COUNT])
    examples = []
    for query, word_embeddings in zip(queries, iter_word_embeddings(queries, runtime.encoders), strict=True):
        views = [(word_embeddings, WORD_AUGMENTATION_COUNT)]
        if query.video_id in sampled_ids:
            views.append((embed_query(query), SENTENCE_AUGMENTATION_COUNT))
        for embeddings, count in views:
            examples.append(builder.build_rated_example(query, embeddings))
            examples += [builder.build_rated_example(query, embeddings, rng) for _ in range(count)]
    validation_queries = read_captioned_queries(directory, "val")
    return examples, [builder.build_rated_example(query, embed_query(query)) for query in validation_queries]


def _sample_with_other_text(
    examples: Sequence[GroundingExample], queries: Sequence[MomentQuery], rng: np.random.Generator
) -> GroundingExample:
    """With one query for each video, a model would memorize the spans by their sentences."""
    return _sample_item(examples, rng)._replace(text=_sample_item(queries, rng).text)


def _select_queries(
    queries: Sequence[MomentQuery], videos: VideoKeyframes, *, is_validation: bool
) -> list[MomentQuery]:
    """Return the queries of `videos`, and this split's queries without a video, by a hash of their text."""

    def is_selected(query: MomentQuery) -> bool:
        if query.video_path:
            return query.video_path in videos
        bucket = zlib.crc32(ascii(query.text).encode()) % TEXT_VALIDATION_DIVISOR
        return is_validation == (query.split == "val" or bucket == 0)

    return list(filter(is_selected, queries))


def _encode_all_texts(encoder: SentenceEncoder, queries: list[MomentQuery]) -> dict[str, np.ndarray]:
    """Return the token embeddings of every text that an example may have."""
    texts = sorted(
        {query.text for query in queries + extract_object_queries(queries) + remove_subjects(queries)}
    )
    return {
        text: tokens[:MAX_TEXT_TOKENS].astype(np.float16)
        for batch in batched(texts, TEXT_BATCH_SIZE)
        for text, tokens in zip(batch, encoder.encode_tokens(batch), strict=True)
    }


def _build_samplers(
    builder: ExampleBuilder,
    queries: list[MomentQuery],
    videos: VideoKeyframes,
    sequence_count: int,
    rng: np.random.Generator,
) -> dict[str, ExampleSampler]:
    """Return a sampler for each type of example in SAMPLING_WEIGHTS that the queries allow."""
    captions = [query for query in queries if query.is_caption]
    actions = [query for query in queries if not query.is_caption]
    objects = extract_object_queries(actions)
    video_actions = [query for query in actions if query.video_path]
    video_captions = [query for query in captions if query.video_path]
    labelled_examples = list(builder.iter_labelled_examples(video_actions, videos))
    joined_examples = list(builder.iter_joined_examples(video_captions, videos, sequence_count, rng))
    actions += remove_subjects(actions)

    def swap_text(example: GroundingExample, rng: np.random.Generator) -> GroundingExample:
        """Otherwise the model would distinguish a scene from an action by the wording alone."""
        other_text = _sample_item(queries, rng).text
        return example._replace(text=other_text) if rng.random() < TEXT_SWAP_PROBABILITY else example

    samplers: dict[str, ExampleSampler] = {}
    if labelled_examples:
        samplers["labelled"] = lambda rng: _sample_item(labelled_examples, rng)
    if joined_examples:
        samplers["joined"] = lambda rng: swap_text(_sample_item(joined_examples, rng), rng)
    if actions:
        samplers["actions"] = lambda rng: builder.synthesize_example(_sample_item(actions, rng), rng)
    if objects:
        samplers["objects"] = lambda rng: builder.synthesize_example(
            _sample_item(objects, rng), rng, is_object=True
        )
    if captions:
        samplers["captions"] = lambda rng: swap_text(
            builder.synthesize_example(_sample_item(captions, rng), rng), rng
        )
    return samplers


def _sample_item[Item](items: Sequence[Item], rng: np.random.Generator) -> Item:
    return items[rng.integers(len(items))]
