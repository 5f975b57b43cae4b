"""Whisper as a `SpeechRecognizer`: greedy decoding, with word timestamps from cross-attention."""

import re
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.ndimage import median_filter

from avdemo.errors import ModelError
from avdemo.models.base import SAMPLE_RATE, WORD_FRAME_SAMPLES, EncoderSpec, TranscriptionResult
from avdemo.models.device import DeviceContext, Placement, Precision
from avdemo.models.hub import HubModel
from avdemo.models.runner_model import RunnerModel
from avdemo.models.whisper_encoder import (
    NETWORK_CLASS_NAME,
    WhisperAudioEncoder,
    compute_log_mel,
    prepare_network,
)
from avdemo.progress import check_cancelled

INPUT_SAMPLES = 30 * SAMPLE_RATE
MAX_TOKENS_PER_SECOND = 20  # English takes about 4, and scripts that are spelt out in bytes up to this
MAX_TOKENS = 440  # the decoder has 448 positions, including the prompt
MIN_LOOP_REPETITIONS = 3
MIN_LOOP_TOKENS = 16
MEDIAN_FILTER_FRAMES = 5  # removes the single-frame spikes of the alignment heads
MIN_WORD_ATTENTION = 0.016  # a frame with less is not part of the word
TAIL_FRAMES = 9  # attention leaves a word before its audio ends
# Thai, Lao, Tibetan, Burmese, Khmer, kana and Han, which have no spaces between words
UNSPACED_SCRIPTS = "\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uff00-\uffef"


class DecodedToken(NamedTuple):
    id: int
    log_probability: float
    attention: np.ndarray  # (T,) over the audio frames, at the step that chose the token


@cache
def get_number_normalizer() -> Any:
    """Return Whisper's converter of English number words to digits."""
    from transformers.models.whisper.english_normalizer import EnglishNumberNormalizer

    return EnglishNumberNormalizer()


class WhisperRecognizer:
    """`load_network` returns the output of `prepare_network` for the files of `model`."""

    def __init__(
        self, context: DeviceContext, model: HubModel | RunnerModel, load_network: Callable[[Placement], Any]
    ) -> None:
        self._context = context
        self._model = model
        self._load_network = load_network
        self._decode_on_device = context.register_function(self._decode_greedily)

    @classmethod
    def from_encoder(cls, encoder: WhisperAudioEncoder) -> Self:
        """Share the network of `encoder`."""
        return cls(encoder.context, encoder.hub_model, encoder.load_network)

    @classmethod
    def from_runner(cls, context: DeviceContext, model: RunnerModel) -> Self:
        def load_network(placement: Placement) -> Any:
            if model.config.get("model_type") != "whisper":
                raise ModelError(f"speech_model must be a Whisper model, got {model.name}.")
            network = prepare_network(model.load_network(NETWORK_CLASS_NAME, placement))
            if not getattr(network.generation_config, "alignment_heads", None):
                raise ModelError(f"speech_model {model.name} lacks the alignment_heads that time its words.")
            return network

        return cls(context, model, load_network)

    @property
    def spec(self) -> EncoderSpec:
        return self._model.spec

    @property
    def precision(self) -> Precision:
        return self._context.placement.precision

    @cached_property
    def tokenizer(self) -> Any:
        from transformers import WhisperTokenizer

        return WhisperTokenizer.from_pretrained(
            self._model.download_files(), clean_up_tokenization_spaces=False
        )

    def load(self) -> None:
        self._load_network(self._context.placement)
        _ = self.tokenizer

    def transcribe(self, waveform: np.ndarray) -> TranscriptionResult:
        """Transcribe up to 30 s, in the language that Whisper detects."""
        tokens = self._decode_on_device(waveform)
        repeated_count = count_repeated_tokens([token.id for token in tokens])
        tokens = tokens[: len(tokens) - repeated_count]
        words, attention = merge_tokens_into_words(tokens, self.tokenizer)
        if not words:
            return TranscriptionResult([], np.zeros((0, 2), int), -np.inf, has_loop=False)
        mean_log_probability = float(np.mean([token.log_probability for token in tokens]))
        spans = align_words(np.stack(attention))
        return TranscriptionResult(words, spans, mean_log_probability, has_loop=repeated_count > 0)

    def _decode_greedily(self, placement: Placement, waveform: np.ndarray) -> list[DecodedToken]:
        """`generate` is not used: for timestamps, it would switch the shared encoder to eager attention."""
        network = self._load_network(placement)
        config = network.generation_config
        device = placement.device
        padded = torch.from_numpy(np.pad(waveform, (0, INPUT_SAMPLES - len(waveform)))).to(device)
        mel = compute_log_mel(padded[None], network.config.num_mel_bins)
        encoder_outputs = network.model.encoder(mel.to(placement.precision.dtype))
        key_value_cache = None

        def decode_step(*token_ids: int) -> tuple[torch.Tensor, np.ndarray]:
            nonlocal key_value_cache
            check_cancelled()
            output = network(
                encoder_outputs=encoder_outputs,
                decoder_input_ids=torch.tensor([token_ids], device=device),
                cache=key_value_cache,
                output_attentions=True,
            )
            key_value_cache = output.cache
            heads = [output.cross_attentions[layer][0, head, -1] for layer, head in config.alignment_heads]
            attention = torch.stack(heads)[:, : len(waveform) // WORD_FRAME_SAMPLES].float().cpu().numpy()
            return output.logits[0, -1].float().log_softmax(-1).cpu(), attention.mean(0)

        scores, _ = decode_step(config.decoder_start_token_id)
        task_ids = []
        if getattr(config, "is_multilingual", False):
            language_ids = list(config.lang_to_id.values())
            task_ids = [language_ids[int(scores[language_ids].argmax())], config.task_to_id["transcribe"]]
        scores, attention = decode_step(*task_ids, config.no_timestamps_token_id)
        scores[config.begin_suppress_tokens] = -torch.inf
        suppressed_ids = torch.tensor(config.suppress_tokens)
        tokens: list[DecodedToken] = []
        while len(tokens) < min(MAX_TOKENS_PER_SECOND * len(waveform) // SAMPLE_RATE, MAX_TOKENS):
            scores[suppressed_ids] = -torch.inf
            best_id = int(scores[: config.eos_token_id + 1].argmax())  # higher ids are not text
            if best_id == config.eos_token_id:
                break
            tokens.append(DecodedToken(best_id, scores[best_id].item(), attention))
            if count_repeated_tokens([token.id for token in tokens]):
                break
            scores, attention = decode_step(best_id)
        return tokens


def count_repeated_tokens(token_ids: list[int]) -> int:
    """If the tokens end in a loop, return how many follow its first repetition; otherwise 0."""
    for period in range(1, len(token_ids) // MIN_LOOP_REPETITIONS + 1):
        repeated_count = max(period * MIN_LOOP_REPETITIONS, MIN_LOOP_TOKENS) - period
        if token_ids[-repeated_count:] == token_ids[-repeated_count - period : -period]:
            return repeated_count
    return 0


def merge_tokens_into_words(tokens: list[DecodedToken], tokenizer: Any) -> tuple[list[str], list[np.ndarray]]:
    """Return the words with their punctuation, and the maximum attention of each word's letters."""
    words: list[str] = []
    word_attention: list[np.ndarray] = []
    pending: list[DecodedToken] = []
    for token in tokens:
        pending.append(token)
        text = tokenizer.decode([part.id for part in pending])
        has_letters = re.search(r"\w", text)
        if text.endswith("\ufffd") or not (has_letters or (words and text[0] != " ")):
            continue  # an incomplete UTF-8 sequence, or opening punctuation
        attention = np.max([part.attention for part in pending], 0)
        pending = []
        if not has_letters:
            words[-1] += text
        elif not words or re.match(f"[ {UNSPACED_SCRIPTS}]", text):
            words.append(text)
            word_attention.append(attention)
        else:
            words[-1] += text
            word_attention[-1] = np.maximum(word_attention[-1], attention)
    return [word.replace("\ufffd", "").strip() for word in words], word_attention


def align_words(attention: np.ndarray) -> np.ndarray:
    """Return the ordered, non-empty (N, 2) frame spans that cover the most of N words' (N, T) attention.

    Unlike dynamic time warping, this may skip frames, so a word does not extend over a pause.
    """
    gains = np.sqrt(median_filter(attention, (1, MEDIAN_FILTER_FRAMES))) - np.sqrt(MIN_WORD_ATTENTION)
    cumulative_gains = np.pad(gains.cumsum(1), ((0, 0), (1, 0)))
    best_so_far = np.zeros(cumulative_gains.shape[1])
    word_scores = []
    for cumulative in cumulative_gains:
        start_scores = best_so_far - cumulative
        stop_scores = cumulative + np.append(-np.inf, np.maximum.accumulate(start_scores)[:-1])
        best_so_far = np.maximum.accumulate(stop_scores)
        word_scores.append((start_scores, stop_scores))
    spans = []
    limit = attention.shape[1]
    for start_scores, stop_scores in reversed(word_scores):
        stop = int(stop_scores[: limit + 1].argmax())
        start = int(start_scores[:stop].argmax())
        spans.append((start, min(stop + TAIL_FRAMES, limit)))
        limit = start
    return np.array(spans[::-1])
