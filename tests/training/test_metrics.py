from avdemo.training.metrics import compute_roc_auc


def test_roc_auc_counts_a_tie_as_half():
    assert compute_roc_auc([3, 1], [1, 2]) == 0.625
