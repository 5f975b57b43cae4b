"""Weighted ridge regression, and L-BFGS for calibration parameters."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def fit_ridge(features: Tensor, targets: Tensor, sample_weights: Tensor, penalty: float) -> Tensor:
    """(D, K) coefficients from (N, D) standardized `features`, (N, K) `targets` and (N,) `sample_weights`.

    `penalty` is multiplied by D, so that one value suits any feature count. If N < D, the dual is solved.
    """
    row_scales = sample_weights.sqrt()[:, None]
    features = features * row_scales
    targets = targets * row_scales
    use_dual = len(features) < features.shape[1]
    gram = features @ features.T if use_dual else features.T @ features
    gram.diagonal().add_(penalty * features.shape[1])
    factor = torch.linalg.cholesky(gram)
    if use_dual:
        return features.T @ torch.cholesky_solve(targets, factor)
    return torch.cholesky_solve(features.T @ targets, factor)


def minimize_lbfgs(
    compute_loss: Callable[[], Tensor], parameters: Sequence[Tensor], max_iterations: int
) -> None:
    """Update `parameters` in place to minimize `compute_loss()`."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=max_iterations, line_search_fn="strong_wolfe")

    def compute_gradients() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss()
        loss.backward()
        return loss

    optimizer.step(compute_gradients)
