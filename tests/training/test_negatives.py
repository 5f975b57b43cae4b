from avdemo.training.negatives import sample_negatives


def test_negatives_have_a_different_label():
    negatives = sample_negatives(["dog", "dog", "cat", "rain"], 3)
    assert [sorted(indices) for indices in negatives] == [[2, 3], [2, 3], [0, 1, 3], [0, 1, 2]]


def test_unlabelled_items_get_any_other_item():
    assert [sorted(indices) for indices in sample_negatives([""] * 3, 5)] == [[1, 2], [0, 2], [0, 1]]


def test_unlabelled_items_are_each_sampled_count_times():
    sampled = [index for indices in sample_negatives([""] * 6, 2) for index in indices]
    assert sorted(sampled) == sorted(2 * list(range(6)))
