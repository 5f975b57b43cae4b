import json

from avdemo.training.report import Metric
from tests.moment_fixtures import make_shot_video
from tools.evaluate_queries import evaluate_queries


def write_rows(path, rows):
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def test_present_and_absent_queries_are_scored_apart(tmp_path, runtime):
    make_shot_video(tmp_path / "a.mp4", ("dog", 2), ("horse", 2))
    dog, horse = ({"file": "a.mp4", "start": start, "end": start + 2, "split": "test"} for start in (0, 2))
    write_rows(tmp_path / "manifest.jsonl", [{"file": "a.mp4", "query": "a dog runs past a gate"}])
    write_rows(
        tmp_path / "short-queries.jsonl", [dog | {"present": ["a dog", "rain"], "absent": ["a horse"]}]
    )
    translations = [dog | {"translations": {"Other": "puppy"}}, horse | {"translations": {"Other": "horse"}}]
    write_rows(tmp_path / "translated-captions.jsonl", translations)
    report = evaluate_queries(tmp_path, "test", tmp_path, runtime)
    results = {(result.subset, result.metric): result.value for result in report.sections[0].results}
    assert results == {
        ("one to three words", Metric.recall): 0.5,
        ("one to three words", Metric.false_positive_rate): 0,
        ("English", Metric.recall): 0.5,
        ("English", Metric.false_positive_rate): 0.5,
        ("Other", Metric.recall): 1,
        ("Other", Metric.false_positive_rate): 0,
    }
