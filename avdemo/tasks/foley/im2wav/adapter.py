"""Conditions the Low prior on a `Style`, by an offset to its class vector."""

import torch
from torch import Tensor, nn

from avdemo.tasks.foley.attributes import Attributes
from avdemo.tasks.foley.im2wav.priors import CONDITIONING_DIM

RESIDUAL_SCALE = 2.0  # balances a residual of about unit norm against attributes of unit variance


class StyleAdapter(nn.Module):
    """The offset is 0 for a style of zeros, and for any style before training.

    The class gates the hidden layer, since a style changes each class's audio in its own way.
    """

    def __init__(self, image_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.residual_projection = nn.Linear(image_dim, hidden_dim, bias=False)
        self.attribute_projection = nn.Linear(len(Attributes._fields), hidden_dim, bias=False)
        self.class_gate = nn.Sequential(
            nn.LayerNorm(CONDITIONING_DIM), nn.Linear(CONDITIONING_DIM, hidden_dim), nn.Sigmoid()
        )
        self.output_projection = nn.Linear(hidden_dim, CONDITIONING_DIM, bias=False)
        # Random weights would persist in the directions that no description spans, but that images do.
        nn.init.zeros_(self.residual_projection.weight)
        nn.init.zeros_(self.output_projection.weight)

    def forward(self, class_vectors: Tensor, residuals: Tensor, attributes: Tensor) -> Tensor:
        """Return the conditioning vectors, given (..., CONDITIONING_DIM), (..., D) and (..., 4)."""
        styles = self.residual_projection(residuals * RESIDUAL_SCALE) + self.attribute_projection(attributes)
        return class_vectors + self.output_projection(torch.tanh(styles) * self.class_gate(class_vectors))
