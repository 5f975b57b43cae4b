"""Fake encoders of other widths than the real ones, with weights to match. They need no download.

They recognize CONCEPTS: a region of a concept's color shows it, a sine at its frequency sounds like it, and a
text with one of its keywords names it. So tests can synthesize clips with a known answer.
"""

import pkgutil
import re
import zlib
from dataclasses import replace
from importlib import import_module
from typing import NamedTuple

import cv2
import numpy as np
import torch

import avdemo
from avdemo.models.base import (
    SAMPLE_RATE,
    WORD_FRAME_SAMPLES,
    EncoderSpec,
    ImageEmbeddings,
    TranscriptionResult,
)
from avdemo.models.pretrained import PretrainedModel
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.models.sound_tagger import SoundTagger
from avdemo.runtime import Runtime
from avdemo.settings import Settings
from avdemo.tasks.spatial.tokens import compute_semantic_axes


class Concept(NamedTuple):
    color: tuple[int, int, int]
    frequency: int  # Hz, at the center of one of the fake audio encoder's bands
    keywords: str


CONCEPTS = {
    "dog": Concept((220, 30, 30), 500, "dog puppy"),
    "sheep": Concept((30, 200, 30), 900, "sheep lamb"),
    "horse": Concept((30, 30, 220), 1300, "horse"),
    "speech": Concept((230, 220, 30), 1700, "talking speaking speech"),
    "piano": Concept((220, 30, 220), 2100, "piano"),
    "rain": Concept((30, 220, 220), 2500, "rain"),
}
BACKGROUND_COLOR = (110, 110, 110)
TRANSCRIPT_WORDS = ("welcome", "to", "the", "university", "lecture", "hall")
WORD_SECONDS = 0.5
MIN_NEAREST_COSINE = 0.9  # in so few text dimensions, unrelated phrases are similar by chance


def draw_concepts(*names, width=160, height=96):
    """Return an RGB image with an equal column for each concept. None is a column of background."""
    colors = [CONCEPTS[name].color if name else BACKGROUND_COLOR for name in names]
    return cv2.resize(np.array([colors], np.uint8), (width, height), interpolation=cv2.INTER_NEAREST)


def synthesize_concept(name, seconds, rate=48000):
    """Return (n,) float32 audio that the fake encoders classify as the concept."""
    times = np.arange(round(seconds * rate)) / rate
    return (0.3 * np.sin(2 * np.pi * CONCEPTS[name].frequency * times)).astype(np.float32)


def normalize_rows(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def split_words(text):
    return [word.removesuffix("s") for word in re.findall(r"\w+", text.lower())] or [""]


def hash_word(word, dim):
    return np.random.default_rng(zlib.crc32(word.encode())).normal(size=dim).astype(np.float32)


class FakeEncoder:
    precision = "float32"

    def __init__(self):
        self.batch_sizes = []  # of every call, for tests of caching and batching

    def load(self):
        pass


class FakeImageEncoder(FakeEncoder):
    """Its axes are: one for each concept, then text-only ones, then random Fourier features of the color."""

    spec = EncoderSpec("fake/image", "1", 160)
    patch_size = 8
    logit_scale = 117.3
    logit_bias = -12.9
    TEXT_DIM = 18
    APPEARANCE_DIM = spec.embedding_dim - len(CONCEPTS) - TEXT_DIM
    FREQUENCIES = np.random.default_rng(0).normal(size=(3, APPEARANCE_DIM // 2)) / 50

    def encode_images(self, images, output):
        self.batch_sizes.append(len(images))
        count, height, width, _ = images.shape
        side = self.patch_size
        colors = images.reshape(count, height // side, side, width // side, side, 3).mean((2, 4))
        distances = np.linalg.norm(colors[..., None, :] - [item.color for item in CONCEPTS.values()], axis=-1)
        presence = np.exp(-((distances / 50) ** 2))
        angles = colors @ self.FREQUENCIES
        appearance = np.concatenate([np.sin(angles), np.cos(angles)], -1)
        patches = self._join_axes(presence, appearance)
        pooled = self._join_axes(presence.max((1, 2)), appearance.mean((1, 2)))
        return ImageEmbeddings(pooled, patches, np.zeros(patches.shape[:3], np.float16), patches)

    def encode_texts(self, texts):
        embeddings = np.zeros((len(texts), self.spec.embedding_dim), np.float32)
        for embedding, text in zip(embeddings, texts, strict=True):
            words = split_words(text)
            for index, concept in enumerate(CONCEPTS.values()):
                embedding[index] = 0.5 * bool(set(words) & set(split_words(concept.keywords)))
            wording = normalize_rows(sum(hash_word(word, self.TEXT_DIM - 1) for word in words))
            embedding[len(CONCEPTS) :][: self.TEXT_DIM] = [0.8, *(0.3 * wording)]
        return normalize_rows(embeddings)

    def _join_axes(self, presence, appearance):
        text_axes = np.zeros((*presence.shape[:-1], self.TEXT_DIM))
        joined = np.concatenate([0.35 * presence, text_axes, normalize_rows(appearance)], -1)
        return normalize_rows(joined).astype(np.float16)


class FakeAudioEncoder(FakeEncoder):
    """The normalized amplitude in equal frequency bands."""

    spec = EncoderSpec("fake/audio", "1", 40)
    BAND_HZ = SAMPLE_RATE // 2 // spec.embedding_dim

    def encode_windows(self, waveforms):
        return self.encode_blocks(waveforms, 1)[:, 0]

    def encode_blocks(self, waveforms, block_count):
        self.batch_sizes.append(len(waveforms))
        power = np.abs(np.fft.rfft(waveforms.reshape(len(waveforms), block_count, -1))) ** 2
        bands = [band.sum(-1) for band in np.array_split(power[..., :-1], self.spec.embedding_dim, axis=-1)]
        amplitudes = np.sqrt(np.stack(bands, -1) + 1e-12)
        gains = np.sqrt(np.square(amplitudes).sum(2, keepdims=True).mean(1, keepdims=True))
        return (amplitudes / gains).astype(np.float16)

    def pool_blocks(self, blocks, weights):
        return normalize_rows(np.sqrt(weights @ np.square(blocks.astype(np.float32)))).astype(np.float16)


class FakeSentenceEncoder(FakeEncoder):
    """A bag of hashed words."""

    spec = EncoderSpec("fake/sentence", "1", 256)

    def encode_tokens(self, sentences):
        dim = self.spec.embedding_dim
        return [np.stack([hash_word(word, dim) for word in split_words(text)]) for text in sentences]


class FakeSpeechRecognizer(FakeEncoder):
    """Repeats TRANSCRIPT_WORDS, one every WORD_SECONDS, for as long as its input lasts."""

    spec = EncoderSpec("fake/speech", "1", 0)

    def transcribe(self, waveform):
        self.batch_sizes.append(1)
        word_frames = round(WORD_SECONDS * SAMPLE_RATE / WORD_FRAME_SAMPLES)
        indices = np.arange(len(waveform) // WORD_FRAME_SAMPLES // word_frames)
        words = [TRANSCRIPT_WORDS[index % len(TRANSCRIPT_WORDS)] for index in indices]
        return TranscriptionResult(words, np.column_stack([indices, indices + 1]) * word_frames, 0.0, False)


def create_fake_runtime(cache_directory, weights_directory):
    """Return a runtime on new fake encoders. `write_fake_weights` fills `weights_directory`."""
    return Runtime(
        Settings(device="cpu", cache_directory=cache_directory, weights_directory=weights_directory),
        image_encoder=FakeImageEncoder(),
        audio_encoder=FakeAudioEncoder(),
        sentence_encoder=FakeSentenceEncoder(),
        speech_recognizer=FakeSpeechRecognizer(),
    )


def write_fake_weights(directory):
    """Write every shipped model for the fake encoders' widths.

    Tensors whose shape does not depend on a width keep their shipped values. The others keep their
    initialization, with which a model gives the zero-shot answer.
    """
    encoders = create_fake_runtime(directory, directory).encoders
    real_runtime = Runtime(Settings())
    widths = {
        "image_dim": encoders.image.spec.embedding_dim,
        "audio_dim": encoders.audio.spec.embedding_dim,
        "sentence_dim": encoders.sentence.spec.embedding_dim,
    }
    for model_class in dict.fromkeys([SoundClassifier, *list_shipped_model_classes()]):
        shipped = real_runtime.load_model(model_class)
        config = replace(shipped.config, **widths)
        if hasattr(config, "min_nearest_cosine"):
            config = replace(config, min_nearest_cosine=MIN_NEAREST_COSINE)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            model = model_class(config)
        state = model.state_dict()
        for name, tensor in shipped.state_dict().items():
            if tensor.shape == state[name].shape:
                state[name].copy_(tensor)
        if model_class is SoundClassifier:
            classifier = model
            fit_sound_classifier(classifier, encoders)
        if model_class is SoundTagger:
            fit_sound_tagger(model, classifier)
        if hasattr(model, "semantic_axes"):
            model.semantic_axes.copy_(compute_semantic_axes(classifier))
        if hasattr(model, "prompt_embeddings"):
            embeddings = encoders.encode_visual_prompts(model.config.visual_prompts)
            model.prompt_embeddings.copy_(torch.from_numpy(embeddings))
        model.save(directory / model_class.get_file_name(), encoders)


def fit_sound_classifier(classifier, encoders):
    """Give each concept's class its frequency band, and spread the other bands over the other classes."""
    class_names = [name.partition(" or ")[0] for name in classifier.class_names]  # "sheep or goat"
    classifier.prototypes.copy_(torch.eye(len(class_names)))
    other_classes = [index for index, name in enumerate(class_names) if name not in CONCEPTS]
    class_by_band = {
        concept.frequency // FakeAudioEncoder.BAND_HZ: class_names.index(name)
        for name, concept in CONCEPTS.items()
    }
    for band, row in enumerate(classifier.discriminant):
        row[class_by_band.get(band, other_classes[band])] = 1
    backgrounds = [f"background {index}" for index in range(classifier.config.background_count)]
    classifier.background_embeddings.copy_(torch.from_numpy(encoders.encode_visual_prompts(backgrounds)))


def fit_sound_tagger(tagger, classifier):
    """Give it the classes of the fitted `classifier`, each probable from a cosine of 0.6."""
    for parameter in tagger.parameters():
        parameter.data.zero_()
    tagger.similarity_weight.data.fill_(1.4)
    tagger.shared_bias.data.fill_(-8.4)
    tagger.mixture_offset.zero_()
    tagger.base_discriminant.copy_(classifier.discriminant)
    tagger.background_embeddings.copy_(classifier.background_embeddings)
    tagger.prototypes.zero_()
    for index, name in enumerate(classifier.class_names):
        tagger.prototypes[tagger.class_names.index(name), index] = 1


def list_shipped_model_classes():
    for module in pkgutil.walk_packages(avdemo.__path__, "avdemo."):
        if re.fullmatch(
            r"avdemo\..*\.(\w*model|uboco|faces|face_detector|lip_sync|prompt_embeddings|title_prompts)",
            module.name,
        ):
            import_module(module.name)
    weights_directory = Settings().weights_directory
    return [
        model_class
        for model_class in list_subclasses(PretrainedModel)
        if hasattr(model_class, "model_type") and (weights_directory / model_class.get_file_name()).exists()
    ]


def list_subclasses(base):
    return [found for child in base.__subclasses__() for found in (child, *list_subclasses(child))]
