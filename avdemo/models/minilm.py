"""MiniLM as a `SentenceEncoder`, for comparing English text with text."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from itertools import batched
from typing import Any

import numpy as np

from avdemo.models.base import EncoderSpec
from avdemo.models.device import DeviceContext, Placement, Precision
from avdemo.models.hub import HubModel

MINILM = HubModel(
    EncoderSpec("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41", 384),
    ("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"),
)
MAX_TOKENS = 128
BATCH_SIZE = 64


class MiniLMEncoder:
    def __init__(self, context: DeviceContext, hub_model: HubModel = MINILM) -> None:
        self.spec = hub_model.spec
        self._hub_model = hub_model
        self._context = context
        self._load_network = cache(partial(hub_model.load_network, "BertModel"))

    @property
    def precision(self) -> Precision:
        return self._context.local_placement.precision

    @cached_property
    def _tokenizer(self) -> Any:
        from transformers import BertTokenizer

        return BertTokenizer.from_pretrained(self._hub_model.download_files())

    def load(self) -> None:
        self._load_network(self._context.local_placement)
        _ = self._tokenizer

    def encode_tokens(self, sentences: Sequence[str]) -> list[np.ndarray]:
        return self._context.run_locally(self._encode_tokens, sentences)

    def _encode_tokens(self, placement: Placement, sentences: Sequence[str]) -> list[np.ndarray]:
        network = self._load_network(placement)
        embeddings = []
        for batch in batched(sentences, BATCH_SIZE):
            inputs = self._tokenizer(
                list(batch),
                padding=True,
                truncation=True,
                max_length=MAX_TOKENS,
                split_special_tokens=True,
                return_tensors="pt",
            ).to(placement.device)
            padded = network(**inputs).last_hidden_state.float().cpu().numpy()
            lengths = inputs.attention_mask.sum(1).tolist()
            embeddings += [tokens[:length] for tokens, length in zip(padded, lengths, strict=True)]
        return embeddings
