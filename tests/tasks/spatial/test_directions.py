import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from avdemo.tasks.spatial.beamforming import compute_beam_weights, compute_inverse_covariance
from avdemo.tasks.spatial.doa import (
    GRID_COLUMNS,
    MAP_RATE,
    STEP_SAMPLES,
    find_source_directions,
    iter_histograms,
    smooth_on_sphere,
)
from avdemo.tasks.spatial.geometry import (
    angles_to_vectors,
    build_ambisonic_rotation,
    build_ambisonic_yaw,
    build_direction_grid,
    build_view_rotation,
    compute_angular_distance,
)
from avdemo.tasks.spatial.source_map import find_loudest_starts
from avdemo.tasks.spatial.visual_features import render_perspective_view
from avdemo.tasks.spatial.yaw import YAW_ANGLES, YawPosterior
from tests.ambisonic_fixtures import compute_angle_error, encode_ambisonics, synthesize_noise

AZIMUTHS = st.floats(-180, 180)
ELEVATIONS = st.floats(-90, 90)


def compute_histogram(sound_field):
    return next(iter_histograms([sound_field]))


@given(AZIMUTHS, ELEVATIONS)
def test_view_rotation_moves_the_source_forward_without_roll(azimuth, elevation):
    rotation = build_view_rotation(azimuth, elevation)
    rotated_field = build_ambisonic_rotation(rotation) @ encode_ambisonics([1], azimuth, elevation)
    assert np.linalg.det(rotation) == pytest.approx(1)
    assert rotation[1, 2] == 0
    assert rotated_field.ravel() == pytest.approx([1, 0, 0, 1], abs=1e-5)


@given(AZIMUTHS, ELEVATIONS, st.floats(-720, 720))
def test_yaw_is_added_to_the_azimuth(azimuth, elevation, yaw):
    rotated_field = build_ambisonic_yaw(yaw) @ encode_ambisonics([1], azimuth, elevation)
    assert rotated_field == pytest.approx(encode_ambisonics([1], azimuth + yaw, elevation), abs=1e-5)


@settings(max_examples=20)
@given(AZIMUTHS, ELEVATIONS)
@example(180, 0)
@example(0, 90)
@example(33, -90)
def test_source_is_localized_mapped_and_centered_in_any_direction(azimuth, elevation):
    histogram = compute_histogram(encode_ambisonics(synthesize_noise(0.1), azimuth, elevation))
    expected_direction = angles_to_vectors(azimuth, elevation)
    (direction,) = find_source_directions(histogram.resultants, 4)
    assert compute_angular_distance(direction, expected_direction) < 0.5

    energy_map = smooth_on_sphere(histogram.energy.sum(0)).reshape(-1, GRID_COLUMNS)
    distances = compute_angular_distance(build_direction_grid(GRID_COLUMNS), expected_direction)
    assert energy_map[distances < 6].min() > 0.45 * energy_map.max()
    assert energy_map[distances > 30].max() < 0.01 * energy_map.max()

    view = render_perspective_view(energy_map, azimuth, elevation, (60, 60), (15, 15))
    assert np.unravel_index(view.argmax(), view.shape) == pytest.approx((7, 7), abs=2)


def test_diffuse_noise_has_no_source():
    channels = np.stack([synthesize_noise(1, seed) for seed in range(4)])
    channels[0] *= 3**0.5
    assert len(find_source_directions(compute_histogram(channels).resultants, 4)) == 0


@given(st.integers(0, 90_000), st.integers(1000, 70_000))
@settings(max_examples=10)
def test_histograms_do_not_depend_on_the_block_size(sample_count, block_size):
    sound_field = encode_ambisonics(synthesize_noise(2)[:sample_count], 40)
    blocks = np.split(sound_field, range(block_size, sample_count, block_size), 1)
    expected_energy = np.concatenate([histogram.energy for histogram in iter_histograms([sound_field])])
    energy = np.concatenate([histogram.energy for histogram in iter_histograms(blocks)])
    assert len(energy) == max(np.ceil(sample_count / STEP_SAMPLES), 1)
    assert np.allclose(energy, expected_energy)


def test_beam_passes_its_source_and_suppresses_the_others():
    target = synthesize_noise(1)
    sound_field = (
        encode_ambisonics(target, 90)
        + encode_ambisonics(synthesize_noise(1, 1), -20, 30)
        + encode_ambisonics(synthesize_noise(1, 2), 170)
    )
    inverse_covariance = compute_inverse_covariance(sound_field @ sound_field.T)
    output = compute_beam_weights(inverse_covariance, angles_to_vectors(90, 0)) @ sound_field
    assert np.var(output - target) < 0.02 * np.var(target)


@given(st.integers(1, 2000), st.integers(1, 12))
def test_window_starts_are_ordered_and_within_the_clip(step_count, max_count):
    starts = find_loudest_starts(np.random.default_rng(step_count).random(step_count), 4, max_count)
    assert 1 <= len(starts) <= max_count
    assert (np.diff(starts) > 0).all()
    assert starts[0] >= 0
    assert starts[-1] <= max(step_count / MAP_RATE - 4, 0) + 1e-9


@given(AZIMUTHS)
def test_peaked_scores_give_their_yaw_even_across_the_seam(yaw):
    posterior = YawPosterior.from_log_ratios(8 - (compute_angle_error(YAW_ANGLES, yaw) / 8) ** 2)
    estimate = posterior.estimate_yaw()
    probabilities = posterior.compute_alignment_probabilities()
    assert compute_angle_error(estimate.degrees, yaw) < 1
    assert estimate.confidence > 0.95
    assert probabilities[compute_angle_error(YAW_ANGLES, yaw).argmin()] > 0.95
    assert probabilities[compute_angle_error(YAW_ANGLES, yaw + 90).argmin()] < 0.1


def test_uniform_scores_give_no_information():
    posterior = YawPosterior.from_log_ratios(np.zeros(len(YAW_ANGLES)))
    assert posterior.estimate_yaw().confidence < 0.1
    assert posterior.compute_alignment_probabilities() == pytest.approx(0.5)
