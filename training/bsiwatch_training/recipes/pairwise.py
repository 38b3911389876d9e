"""The `default` network: a transformer whose SHAP values come exactly from its forward pass.

Each variable's 24 hours pass alone through the encoder, giving a scalar a_i and vectors q_i and
k_i. Variables meet only in pairs:

    g(i, j) = q_i·k_j + q_j·k_i
    logit   = c + Σ_i a_i + Σ_{i<j} g(i, j)

No term holds more than two variables, so the interventional SHAP value has a closed form. With ī
for variable i's mean vectors over the background:

    φ_i = a_i - mean(a_i) + ½ Σ_{j≠i} [g(i, j) - g(ī, j) + g(i, j̄) - mean(g(i, j))]

An unknown variable takes its mean terms, and so has no attribution. Each pair that it is part of
also gains the covariance that this takes away, which keeps the mean logit over the background.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from bsiwatch.windows.builder import DEMOGRAPHICS, UNKNOWN_AGE, WINDOW_HOURS

_CHANNELS = 3  # for each hour: the scaled value, whether it was measured then, and its freshness
_STALE_HOURS = 49


class PairwiseSizes(NamedTuple):
    """With `latest_only`, it sees each variable's latest value as if measured in every hour."""

    patches: int = 4
    width: int = 32
    heads: int = 4
    hidden: int = 64
    rank: int = 16
    latest_only: bool = False


class VariableTerms(NamedTuple):
    """Each variable's a, as (variable, window), and its [q, k], as (variable, window, 2 rank)."""

    own: Tensor
    vectors: Tensor


class VariableLinear(nn.Module):
    """A linear layer that all variables share, plus each variable's own departure from it."""

    def __init__(self, variables: int, inputs: int, outputs: int, sets: int, gain: float) -> None:
        super().__init__()
        spread = gain / inputs**0.5
        self.shared = nn.Parameter(torch.randn(sets, 1, inputs, outputs) * spread)
        self.own = nn.Parameter(torch.randn(sets, variables, inputs, outputs) * spread * 0.3)
        self.own_bias = nn.Parameter(torch.randn(sets, variables, 1, outputs) * gain * 0.2)

    def forward(self, x: Tensor) -> Tensor:
        """(set, variable, window, inputs) to (set, variable, window, outputs)."""
        return x @ (self.shared + self.own) + self.own_bias


class Encoder(nn.Module):
    """One transformer block over a variable's patches, read out at the newest patch.

    Only that patch's output is used, so only its query is computed. With one query, the key and
    value projections fold into the query and output ones. A patch's position is in its embedding.
    """

    head_of: Tensor

    def __init__(self, sizes: PairwiseSizes) -> None:
        super().__init__()
        width = sizes.width
        self.query = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.expand = nn.Linear(width, sizes.hidden)
        self.contract = nn.Linear(sizes.hidden, width)
        # Products with this sum within heads far faster than many tiny batched products would.
        head_of = torch.eye(sizes.heads).repeat_interleave(width // sizes.heads, dim=0)
        self.register_buffer("head_of", head_of, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """(patch, row, width) to (row, width)."""
        newest = tokens[-1]
        attention = ((tokens * self.query(newest)) @ self.head_of).softmax(dim=0)
        newest = newest + self.output(((attention @ self.head_of.T) * tokens).sum(dim=0))
        result: Tensor = newest + self.contract(self.expand(newest).relu())
        return result


class PairwiseTransformer(nn.Module):
    """The served network. `timed` is 0 for each variable whose measurement times it cannot see."""

    timed: Tensor
    centre: Tensor
    scale: Tensor
    mean_own: Tensor
    mean_vectors: Tensor
    mean_pairs: Tensor
    pair_covariance: Tensor

    def __init__(self, variables: int, sizes: PairwiseSizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.variables = variables
        patch = _CHANNELS * WINDOW_HOURS // sizes.patches
        self.embed = VariableLinear(variables, patch, sizes.width, sizes.patches, gain=1)
        self.encoder = Encoder(sizes)
        self.mix = VariableLinear(variables, sizes.width, sizes.width, 1, gain=1)
        self.read = VariableLinear(variables, sizes.width, 1 + 2 * sizes.rank, 1, gain=0.1)
        self.constant = nn.Parameter(torch.tensor(-2.0))
        self.register_buffer("timed", torch.ones(variables, 1))
        self.register_buffer("centre", torch.zeros(variables, 1))
        self.register_buffer("scale", torch.ones(variables, 1))
        self.register_buffer("mean_own", torch.zeros(variables, 1))
        self.register_buffer("mean_vectors", torch.zeros(variables, 1, 2 * sizes.rank))
        self.register_buffer("mean_pairs", torch.zeros(variables, 1))
        self.register_buffer("pair_covariance", torch.zeros(variables, variables))

    def forward(self, values: Tensor, ages: Tensor) -> tuple[Tensor, Tensor]:
        """Logits (window), and attributions (window, variable)."""
        own, vectors = self.terms(values, ages)
        partners = self.partners(vectors)
        crossed = vectors * self.partners(self.mean_vectors) - self.mean_vectors * partners
        pairs = (vectors * partners).sum(dim=-1)
        attributions = own - self.mean_own + (pairs + crossed.sum(dim=-1) - self.mean_pairs) / 2
        unknown = _unknown(ages)
        restored = torch.where(unknown, -attributions, self.pair_covariance @ unknown.float() / 2)
        return self._logit(own + restored, pairs), (attributions + restored).T

    def logit(self, values: Tensor, ages: Tensor) -> Tensor:
        return self.combine(self.terms(values, ages))

    def combine(self, terms: VariableTerms) -> Tensor:
        """Logits, without the constant that `forward` adds where a variable is unknown."""
        return self._logit(terms.own, self._pairs(terms.vectors))

    @property
    def base_logit(self) -> float:
        """The mean logit over the background."""
        return float(self._logit(self.mean_own, self.mean_pairs).detach())

    @torch.no_grad()
    def set_background(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Explain scores against these windows. Only means over all of them are kept."""
        totals = []
        count = 0
        for values, ages in batches:
            own, vectors = (term.double() for term in self.terms(values, ages))
            totals.append([own.sum(1, True), vectors.sum(1, True), self._pair_sums(vectors)])
            count += len(values)
        own, vectors, pairs = (
            torch.stack(sums).sum(0) / count for sums in zip(*totals, strict=True)
        )
        self.mean_own.copy_(own)
        self.mean_vectors.copy_(vectors)
        self.mean_pairs.copy_(pairs.sum(dim=1, keepdim=True))
        self.pair_covariance.copy_(pairs - self._pair_sums(vectors))

    def preparation(self) -> tuple[str, dict[str, list[float]]]:
        constants = {"centre": self.centre[:, 0].tolist(), "scale": self.scale[:, 0].tolist()}
        return "median_spread_softsign", constants

    @torch.no_grad()
    def inherit(self, start: "PairwiseTransformer") -> None:
        """Become `start`, whose measured variables are our first. The added ones begin silent."""
        places = [*range(start.variables - len(DEMOGRAPHICS)), *range(-len(DEMOGRAPHICS), 0)]
        self.read.own.copy_(-start.read.shared.expand_as(self.read.own))
        self.read.own_bias.zero_()
        ours = self.state_dict()
        for name, theirs in start.state_dict().items():
            if name.endswith((".own", ".own_bias")):
                ours[name][:, places] = theirs
            elif name in ("timed", "centre", "scale") or name.startswith("mean_"):
                ours[name][places] = theirs
            elif name != "pair_covariance":
                ours[name].copy_(theirs)

    def _logit(self, own: Tensor, pairs: Tensor) -> Tensor:
        return self.constant + (own + pairs / 2).sum(dim=0)

    def _pairs(self, vectors: Tensor) -> Tensor:
        return (vectors * self.partners(vectors)).sum(dim=-1)

    def _pair_sums(self, vectors: Tensor) -> Tensor:
        """g(i, j) summed over the windows, as (variable, variable), with zeros on the diagonal."""
        queries, keys = (half.flatten(1) for half in vectors.chunk(2, dim=-1))
        products = queries @ keys.T / math.sqrt(self.sizes.rank)
        return (products + products.T).fill_diagonal_(0)

    def partners(self, vectors: Tensor) -> Tensor:
        """What [q_i, k_i] is multiplied by to give the sum of g(i, j) over every other j."""
        queries, keys = (vectors.sum(dim=0, keepdim=True) - vectors).chunk(2, dim=-1)
        return torch.cat([keys, queries], dim=-1) / math.sqrt(self.sizes.rank)

    def terms(self, values: Tensor, ages: Tensor) -> VariableTerms:
        sizes = self.sizes
        unknown = _unknown(ages)
        if sizes.latest_only:
            values = values[:, :, -1:].expand(-1, -1, WINDOW_HOURS)
            ages = torch.zeros_like(ages)
        missing = values.isnan()
        scaled = torch.where(missing, 0.0, (values - self.centre) / self.scale)
        ages = torch.where(missing, float(_STALE_HOURS), ages * self.timed)
        channels = (scaled / (1 + scaled.abs() / 5), (1 - ages).relu(), 1 - ages / _STALE_HOURS)
        shape = (-1, self.variables, sizes.patches, WINDOW_HOURS // sizes.patches)
        patches = torch.cat([each.reshape(shape) for each in channels], dim=-1).permute(2, 1, 0, 3)
        tokens = self.embed(patches).relu().reshape(sizes.patches, -1, sizes.width)
        encoded = self.encoder(tokens).reshape(1, self.variables, -1, sizes.width)
        own, vectors = self.read(self.mix(encoded).relu())[0].split([1, 2 * sizes.rank], dim=-1)
        return VariableTerms(
            torch.where(unknown, self.mean_own, own.squeeze(-1)),
            torch.where(unknown[:, :, None], self.mean_vectors, vectors),
        )


def _unknown(ages: Tensor) -> Tensor:
    """(variable, window)"""
    return ages[:, :, -1].T == UNKNOWN_AGE
