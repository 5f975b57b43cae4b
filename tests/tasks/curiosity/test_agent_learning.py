import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import pixel_unshuffle

from avdemo.tasks.curiosity import ppo
from avdemo.tasks.curiosity.audio_features import SILENCE_INDEX, SoundCodebook, compute_spectra
from avdemo.tasks.curiosity.environment import SAMPLE_RATE, SAMPLES_PER_STEP
from avdemo.tasks.curiosity.evaluate import evaluate_discriminator
from avdemo.tasks.curiosity.intrinsic_rewards import Discriminator, ForwardModel, Transitions
from avdemo.tasks.curiosity.model import Agent, Reward
from avdemo.tasks.curiosity.networks import build_random_encoder, preprocess_frames

FREQUENCIES_HZ = (300, 700, 1500, 4000)
INDICES = [0, 1, 2, 3] * 8  # of positions and of frequencies
SHIFTED_INDICES = [1, 2, 3, 0] * 8


def synthesize_square_wave(frequency, amplitude=60, phase=0):
    is_high = (np.arange(SAMPLES_PER_STEP) * frequency / SAMPLE_RATE + phase) % 1 < 0.5
    return (128 + amplitude * is_high).astype(np.uint8)


def create_images(positions):
    """Return inputs in which a bright square has just appeared at one of four positions."""
    frames = torch.zeros(len(positions), 4, 84, 84, dtype=torch.uint8)
    for stack, position in zip(frames, positions, strict=True):
        stack[-1, 30:42, 8 + 18 * position : 20 + 18 * position] = 200
    return preprocess_frames(frames)


def create_transitions(positions, next_positions, frequency_indices):
    encoder = build_random_encoder()
    audio = np.array([synthesize_square_wave(FREQUENCIES_HZ[index]) for index in frequency_indices])
    return Transitions(
        encoder(create_images(positions)),
        torch.ones(len(positions), 1),
        encoder(create_images(next_positions)),
        torch.from_numpy(compute_spectra(audio)),
    )


def train_reward_model(model_class, transitions):
    torch.manual_seed(0)
    model = model_class(action_count=1)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    model.update_statistics(transitions)
    for _ in range(150):
        optimizer.zero_grad()
        model.compute_loss(transitions.select_rows(torch.randperm(len(transitions.actions)))).backward()
        optimizer.step()
    return model.requires_grad_(False)


def test_the_discriminator_rewards_a_novel_pairing_of_known_inputs():
    training_transitions = create_transitions(INDICES, INDICES, INDICES)
    discriminator = train_reward_model(Discriminator, training_transitions)
    assert discriminator.compute_rewards(training_transitions).max() < 0.1
    assert discriminator.compute_rewards(create_transitions(INDICES, INDICES, SHIFTED_INDICES)).min() > 2
    _, different_sounds_accuracy, _ = evaluate_discriminator(discriminator, training_transitions, "")
    assert different_sounds_accuracy.value == 1


def test_an_audio_only_discriminator_scores_chance_accuracy():
    transitions = create_transitions(INDICES, INDICES, INDICES)
    transitions.spectra[::2] = 0
    accuracy, *_ = evaluate_discriminator(lambda batch: batch.spectra.sum(1), transitions, "")
    assert accuracy.sample_size == 16
    assert accuracy.value == 0.5


def test_discriminator_accuracy_is_undefined_on_silence():
    transitions = create_transitions([0, 1], [0, 1], [0, 0])
    transitions.spectra.zero_()
    assert [result.value for result in evaluate_discriminator(Discriminator(1), transitions, "")] == [
        None
    ] * 3


def test_the_forward_model_rewards_an_unpredicted_frame_and_ignores_audio():
    training_transitions = create_transitions(INDICES, SHIFTED_INDICES, INDICES)
    model = train_reward_model(ForwardModel, training_transitions)
    training_rewards = model.compute_rewards(training_transitions)
    novel_frame_rewards = model.compute_rewards(create_transitions(INDICES, INDICES, INDICES))
    novel_audio_rewards = model.compute_rewards(create_transitions(INDICES, SHIFTED_INDICES, SHIFTED_INDICES))
    assert novel_frame_rewards.min() > 10 * training_rewards.max()
    assert torch.equal(novel_audio_rewards, training_rewards)


def test_a_negative_pair_with_identical_audio_has_no_loss():
    transitions = create_transitions([0, 1], [0, 1], [0, 0])
    transitions.spectra.zero_()
    discriminator = Discriminator(1)
    positive_loss = discriminator.compute_rewards(transitions).mean().item() / 2
    assert discriminator.compute_loss(transitions).item() == pytest.approx(positive_loss, rel=1e-4)


def test_the_policy_learns_the_rewarded_action_for_each_image():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    agent = Agent.create_untrained(Reward.she, 4)
    normalizer = ppo.RewardNormalizer()
    optimizer = torch.optim.Adam(agent.policy.parameters(), ppo.LEARNING_RATE)
    mean_rewards = []
    for _ in range(25):
        positions = rng.integers(4, size=3 * 32)
        images = create_images(positions)
        actions, log_probabilities, values = (
            torch.from_numpy(array).view(3, 32) for array in agent.sample_actions(images, rng)
        )
        rewards = (actions == torch.from_numpy(positions).view(3, 32)).float()[:-1]
        rollout = ppo.PolicyRollout(images, actions[:-1], log_probabilities[:-1], values)
        ppo.update_policy(agent.policy, optimizer, rollout, normalizer(rewards), rng)
        mean_rewards.append(rewards.mean())
    assert mean_rewards[0] < 0.4
    assert np.mean(mean_rewards[-3:]) > 0.8


@given(st.integers(1, 70), st.integers(0, 99))
def test_advantages_match_the_recursive_definition(step_count, seed):
    rewards, values = torch.randn(2, step_count + 1, 3, generator=torch.Generator().manual_seed(seed))
    expected = [torch.zeros(3)]
    for step in reversed(range(step_count)):
        td_error = rewards[step] + ppo.DISCOUNT * values[step + 1] - values[step]
        expected.insert(0, td_error + ppo.DISCOUNT * ppo.GAE_LAMBDA * expected[0])
    assert torch.allclose(ppo.compute_advantages(rewards[:-1], values), torch.stack(expected[:-1]), atol=1e-4)


def test_preprocessing_is_space_to_depth_of_the_frame_differences():
    frames = torch.randint(256, (2, 4, 84, 84), dtype=torch.uint8)
    assert torch.equal(preprocess_frames(frames)[:, :48], pixel_unshuffle(frames.float().diff(dim=1) / 16, 4))


def test_the_random_encoder_has_the_weights_that_saved_agents_trained_on():
    features = build_random_encoder()(create_images([0]))[0, :3]
    assert features.tolist() == pytest.approx([1.106, 1.588, 2.723], abs=0.01)


@given(st.sampled_from(FREQUENCIES_HZ), st.integers(4, 120), st.floats(0, 1))
def test_a_sound_keeps_its_index_at_any_amplitude_and_phase(frequency, amplitude, phase):
    codebook = SoundCodebook()
    tones = np.array([*map(synthesize_square_wave, FREQUENCIES_HZ)])
    assert codebook.assign_spectra(compute_spectra(tones)).tolist() == [0, 1, 2, 3]
    constant_signal = np.full(SAMPLES_PER_STEP, 128 + amplitude, np.uint8)
    audio = np.array([synthesize_square_wave(frequency, amplitude, phase), constant_signal])
    expected_index = FREQUENCIES_HZ.index(frequency)
    assert codebook.assign_spectra(compute_spectra(audio)).tolist() == [expected_index, SILENCE_INDEX]
    assert len(codebook) == 4
    assert codebook.get_peak_frequency(expected_index) == pytest.approx(frequency, rel=0.07)
