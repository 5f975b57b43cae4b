"""Calls of every public task function on the examples, each reduced to JSON values.

`python -m tests.golden.record` stores their outputs, after a deliberate change of behaviour.
"""

from pathlib import Path

import numpy as np

import avdemo

EXAMPLES = Path(__file__).parents[2] / "assets" / "examples"
OUTPUTS_PATH = Path(__file__).with_name("outputs.json")
SAMPLE_COUNT = 12


def load_example(name, **arguments):
    return avdemo.load(EXAMPLES / name, **arguments)


def load_sampler_shots(count):
    return [load_example("sampler.mp4", start=3 * index, end=3 * index + 3) for index in range(count)]


def summarize_array(array):
    """The shape, and the root mean square of SAMPLE_COUNT consecutive parts."""
    values = np.asarray(array, float)
    parts = np.array_split(values.ravel(), SAMPLE_COUNT)
    return {"shape": list(values.shape), "rms": [float(np.sqrt(np.mean(part**2))) for part in parts]}


def run_localization(method, prompt=None, **arguments):
    clip = load_example("dog-and-sheep.mp4", end=4.5)
    result = avdemo.localize(clip, prompt, method=method, **arguments)
    return {
        "maps": summarize_array(result.maps),
        "columns": summarize_array(result.maps.mean((0, 1))),
        "present": summarize_array(result.present),
        "heard": [[span.start, span.end, span.label, bool(span.in_view)] for span in result.heard],
    }


def run_grounding(name, query, **arguments):
    result = avdemo.find_moments(load_example(name), query, **arguments)
    return {
        "moments": [[moment.start, moment.end, moment.score, str(moment.sense)] for moment in result.moments],
        "saliency": summarize_array(result.saliency),
        "anchors": [list(anchor) for anchor in result.anchors],
        "transcript": [[word.start, word.end, word.text] for word in result.transcript],
    }


def run_events(**arguments):
    result = avdemo.split_events(load_example("medley.mp4"), **arguments)
    return {
        "boundaries": result.boundaries,
        "titles": [event.title for event in result.events],
        "shots": [[shot.start, shot.end, shot.transition and str(shot.transition)] for shot in result.shots],
        "matrix": summarize_array(result.matrix),
    }


def run_speakers(**arguments):
    result = avdemo.track_speakers(load_example("twin-talkers.mp4", end=4), **arguments)
    return {
        "boxes": [summarize_array(track.boxes) for track in result.tracks],
        "speaking": [summarize_array(track.speaking) for track in result.tracks],
    }


def run_foley(clip, **arguments):
    track = avdemo.generate_sound(clip, **arguments)
    outputs = {
        "sources": [[item.kind, item.start, item.end, item.score, item.voice] for item in track.sources],
        "impacts": list(track.impacts),
        "shape": list(track.stereo.shape),
    }
    if arguments.get("engine") != "im2wav":  # sampled tokens diverge after any rounding difference
        outputs["stereo"] = summarize_array(track.stereo)
    return outputs


def run_emotion(**arguments):
    result = avdemo.read_emotion(load_example("laugh.mp4", start=3, end=9.5), **arguments)
    return {
        "probabilities": {str(label): value for label, value in result.probabilities.items()},
        "attention": [segment.attention for segment in result.segments],
        "faces": [np.asarray(segment.faces, float).tolist() for segment in result.segments],
        "people": {person.name: list(person.probabilities.values()) for person in result.people},
    }


def run_match(**arguments):
    result = avdemo.check_match(load_example("late.mp4", end=8), **arguments)
    return {
        "probability": result.probability,
        "likeliest_offset": result.likeliest_offset,
        "confidence": result.confidence,
        "curve": summarize_array(result.curve),
        "maps": summarize_array(result.maps),
    }


def run_retrieval(**arguments):
    return {"matrix": avdemo.match_clips(load_sampler_shots(4), **arguments).matrix.tolist()}


def run_clustering(**arguments):
    result = avdemo.cluster_clips(load_sampler_shots(8), 3, **arguments)
    return {"assignments": result.assignments, "names": [cluster.name for cluster in result.clusters]}


def run_spatial(**arguments):
    result = avdemo.map_sphere(load_example("meadow-360.mp4", end=4), **arguments)
    return {
        "sources": [[source.name, source.azimuth, source.elevation] for source in result.sources],
        "likeliest_rotation": result.likeliest_rotation,
        "by_turn": summarize_array(result.by_turn),
        "maps": summarize_array(result.maps),
    }


def run_exploration(**arguments):
    result = avdemo.explore("qbert", "random", frames=4000, **arguments)
    return {"scores": np.asarray(result.scores, float).tolist(), "sounds": int(result.sounds)}


def run_episode(**arguments):
    episode = avdemo.play_game("breakout", "random", **arguments)
    return {"score": episode.score, "duration": episode.duration, "rewards": summarize_array(episode.rewards)}


CASES = {
    "localization-hear-the-flow": lambda **arguments: run_localization("hear-the-flow", **arguments),
    "localization-lvs": lambda **arguments: run_localization("lvs", **arguments),
    "localization-prompt": lambda **arguments: run_localization("hear-the-flow", "a sheep", **arguments),
    "grounding-moment-detr": lambda **arguments: run_grounding("medley.mp4", "a dog barks", **arguments),
    "grounding-eatr": lambda **arguments: run_grounding(
        "medley.mp4", "horses in a field", method="eatr", senses="picture", **arguments
    ),
    "grounding-speech": lambda **arguments: run_grounding(
        "talker.mp4", "university", senses="speech", **arguments
    ),
    "events": run_events,
    "speakers": run_speakers,
    "foley-video": lambda **arguments: run_foley(load_example("medley.mp4"), **arguments),
    "foley-im2wav": lambda **arguments: run_foley(
        load_example("horse.jpg"), engine="im2wav", length=1, **arguments
    ),
    "emotion": run_emotion,
    "matching": run_match,
    "matching-retrieval": run_retrieval,
    "clustering": run_clustering,
    "spatial": run_spatial,
    "curiosity-explore": run_exploration,
    "curiosity-play": run_episode,
}
