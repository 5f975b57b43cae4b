from avdemo.results.reports import save_report


def test_a_report_replaces_only_an_unmodified_report_of_the_same_request(tmp_path):
    def save_ranking(request):
        return save_report(tmp_path / "ranking.csv", request, lambda path: path.write_text(request)).name

    (tmp_path / "ranking.csv").write_text("user content")
    names = [save_ranking(request) for request in ("dog", "cat", "dog")]
    assert names == ["ranking-2.csv", "ranking-3.csv", "ranking-2.csv"]
    (tmp_path / "ranking-2.csv").write_text("annotated")
    assert save_ranking("dog") == "ranking-4.csv"
