"""The `paper` network: Peng et al.'s preparation and transformer, with a token for each hour."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bsiwatch.windows.builder import WINDOW_HOURS

PREPARATION_BUFFERS = ("low", "high", "mean", "deviation")


class PaperSizes(NamedTuple):
    """The layer sizes and dropout of a `PaperTransformer`."""

    width: int = 32
    heads: int = 4
    layers: int = 1
    dropout: float = 0.1


class PaperTransformer(nn.Module):
    """A transformer encoder over a window's clipped and standardised hourly values.

    It takes `ages` as the default network does, but does not use them.
    """

    low: Tensor
    high: Tensor
    mean: Tensor
    deviation: Tensor
    positions: Tensor

    base_logit = None  # Its attributions have no closed form.

    def __init__(self, variable_count: int, sizes: PaperSizes) -> None:
        super().__init__()
        self.sizes = sizes
        width = sizes.width
        self.embed = nn.Linear(variable_count, width)
        block = nn.TransformerEncoderLayer(
            width, sizes.heads, 2 * width, sizes.dropout, batch_first=True
        )
        self.encoder = nn.TransformerEncoder(block, sizes.layers, enable_nested_tensor=False)
        self.read = nn.Linear(width, 1)
        for name in PREPARATION_BUFFERS:
            self.register_buffer(name, torch.ones(variable_count, 1))
        frequencies = torch.exp(torch.arange(0, width, 2) * -math.log(10_000) / width)
        angles = torch.arange(WINDOW_HOURS)[:, None] * frequencies
        positions = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        self.register_buffer("positions", positions, persistent=False)

    def fit_preparation(self, values: Tensor) -> None:
        """Fit the clipping, at 2.5 interquartile ranges past the quartiles, and the z-scores."""
        columns = values[:, :, ::4].transpose(0, 1).flatten(1)
        quartiles = columns.nanquantile(torch.tensor([0.25, 0.75]), dim=1, keepdim=True)
        lower, upper = quartiles.nan_to_num()
        # With no range, as when over three quarters are one sex, clipping would erase a variable.
        margin = torch.where(upper > lower, 2.5 * (upper - lower), 1e6)
        self.low = lower - margin
        self.high = upper + margin
        clipped = columns.clamp(self.low, self.high)
        self.mean = clipped.nanmean(dim=1, keepdim=True).nan_to_num()
        deviation = ((clipped - self.mean) ** 2).nanmean(dim=1, keepdim=True).sqrt()
        self.deviation = torch.where(deviation > 0, deviation, 1.0)

    def prepare(self, values: Tensor) -> Tensor:
        """Return z-scores as (window, hour, variable). A missing value takes the mean."""
        filled = torch.where(values.isnan(), self.mean, values)
        clipped = torch.minimum(torch.maximum(filled, self.low), self.high)
        return ((clipped - self.mean) / self.deviation).transpose(1, 2)

    def classify(self, prepared: Tensor) -> Tensor:
        logits: Tensor = self.read(self.encoder(self.embed(prepared) + self.positions).mean(dim=1))
        return logits.squeeze(-1)

    def logit(self, values: Tensor, ages: Tensor) -> Tensor:
        return self.classify(self.prepare(values))

    def forward(self, values: Tensor, ages: Tensor) -> tuple[Tensor]:
        return (self.logit(values, ages),)

    def preparation(self) -> tuple[str, dict[str, list[float]]]:
        """Return the name and the constants of the input scaling, for the manifest."""
        constants = {name: getattr(self, name)[:, 0].tolist() for name in PREPARATION_BUFFERS}
        return "clip_z_score", constants
