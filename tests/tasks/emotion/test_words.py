import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import avdemo
from avdemo.features.transcript import Word
from avdemo.tasks.emotion.features import assign_utterances
from avdemo.tasks.emotion.inputs import FeatureType
from avdemo.tasks.emotion.labels import LABELS, get_sentiment_distribution, matches_sentiment
from avdemo.tasks.emotion.model import EmotionModel
from avdemo.tasks.emotion.utterances import Utterance, embed_texts, normalize_text, split_utterances
from tests.media_factories import make_audio
from tests.scenes import MEDIA_SAMPLE_RATE
from tests.tasks.emotion.synthetic_clips import synthesize_voice


def test_utterances_end_with_a_sentence_or_at_a_pause():
    words = [Word(0, 1, "No,"), Word(1, 2, 'never."'), Word(2, 3, "Well"), Word(5, 6, "maybe")]
    assert split_utterances(words) == [(0, 2, 'No, never."'), (2, 3, "Well"), (5, 6, "maybe")]


@pytest.mark.parametrize(
    "text", ["It's bad, I didn\u2019t go!", "it 's bad , i did n't go .", "ITS BAD I DIDNT GO"]
)
def test_transcripts_and_corpora_are_normalized_alike(text):
    assert normalize_text(text) == "its bad i didnt go"


@given(st.floats(0, 9), st.floats(0, 1))
def test_segments_share_the_duration_of_an_utterance(start, duration):
    _, fractions = assign_utterances([Utterance(start, start + duration, "")], np.arange(11.0))
    assert fractions.sum() == pytest.approx(duration, abs=1e-9)


@given(st.floats(-3, 3))
def test_the_target_of_a_rating_is_a_distribution_with_its_sign(sentiment):
    distribution = get_sentiment_distribution(sentiment)
    assert distribution.sum() == pytest.approx(1)
    assert all(matches_sentiment(LABELS[index], sentiment) for index in np.flatnonzero(distribution[:-1]))


def test_words_get_attention_only_while_they_are_spoken(emotion_runtime, tmp_path):
    model = copy.deepcopy(emotion_runtime.load_model(EmotionModel))
    model.get_probe(FeatureType.words).bias.copy_(torch.eye(len(LABELS))[LABELS.index("sadness")])
    weights = model.save(tmp_path / "cten.safetensors", emotion_runtime.encoders)
    waveform = np.concatenate([synthesize_voice(False, 3), np.zeros(5 * MEDIA_SAMPLE_RATE, np.float32)])
    clip = avdemo.load(make_audio(tmp_path / "voice.wav", waveform))
    result = avdemo.read_emotion(clip, senses="speech", weights=weights, runtime=emotion_runtime)
    assert result.label == "sadness"
    assert result.segments[1].text.startswith("welcome to the university")
    assert result.segments[1].speech_attention > 0
    assert (result.segments[-1].text, result.segments[-1].speech_attention) == ("", 0)


def test_real_words_have_their_sentiment_and_another_language_is_recognized(real_runtime):
    model = real_runtime.load_model(EmotionModel)
    texts = ["That was really wonderful.", "That was really awful.", "Kami sudah menunggu sejak tadi pagi."]
    features = embed_texts(real_runtime.features, texts)
    labels = [
        LABELS[index] for index in model.score_features(FeatureType.words, features.embeddings).argmax(1)
    ]
    assert matches_sentiment(labels[0], 3)
    assert matches_sentiment(labels[1], -3)
    assert (features.tokens_per_word > model.config.foreign_tokens_per_word).tolist() == [False, False, True]
