"""The `paper` network: Peng et al.'s preparation and transformer, with a token for each hour."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bsiwatch.windows.builder import WINDOW_HOURS


class PaperSizes(NamedTuple):
    width: int = 32
    heads: int = 4
    layers: int = 1
    dropout: float = 0.1


class PaperTransformer(nn.Module):
    low: Tensor
    high: Tensor
    mean: Tensor
    deviation: Tensor
    positions: Tensor

    base_logit = None  # its attributions have no closed form

    def __init__(self, variables: int, sizes: PaperSizes) -> None:
        super().__init__()
        self.sizes = sizes
        width = sizes.width
        self.embed = nn.Linear(variables, width)
        block = nn.TransformerEncoderLayer(
            width, sizes.heads, 2 * width, sizes.dropout, batch_first=True
        )
        self.encoder = nn.TransformerEncoder(block, sizes.layers, enable_nested_tensor=False)
        self.read = nn.Linear(width, 1)
        for name in ("low", "high", "mean", "deviation"):
            self.register_buffer(name, torch.ones(variables, 1))
        rates = torch.exp(torch.arange(0, width, 2) * -math.log(10_000) / width)
        angles = torch.arange(WINDOW_HOURS)[:, None] * rates
        positions = torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)
        self.register_buffer("positions", positions, persistent=False)

    def fit_preparation(self, values: Tensor) -> None:
        """Clip to 2.5 interquartile ranges beyond the quartiles, then standardise."""
        columns = values[:, :, ::4].transpose(0, 1).flatten(1)
        first, third = columns.nanquantile(
            torch.tensor([0.25, 0.75]), dim=1, keepdim=True
        ).nan_to_num()
        # With no range, as when over three quarters are one sex, clipping would erase a variable.
        reach = torch.where(third > first, 2.5 * (third - first), 1e6)
        self.low = first - reach
        self.high = third + reach
        clipped = columns.clamp(self.low, self.high)
        self.mean = clipped.nanmean(dim=1, keepdim=True).nan_to_num()
        deviation = ((clipped - self.mean) ** 2).nanmean(dim=1, keepdim=True).sqrt()
        self.deviation = torch.where(deviation > 0, deviation, 1.0)

    def prepare(self, values: Tensor) -> Tensor:
        """(window, hour, variable), with the mean wherever there is no value."""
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
        names = ("low", "high", "mean", "deviation")
        return "clip_z_score", {name: getattr(self, name)[:, 0].tolist() for name in names}
