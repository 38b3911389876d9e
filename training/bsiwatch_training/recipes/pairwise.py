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

# Each hour gives the scaled value, whether it was measured then, and its freshness.
_CHANNELS = 3
_STALE_HOURS = 49


class PairwiseSizes(NamedTuple):
    """The layer sizes of a `PairwiseTransformer`.

    With `latest_only`, it sees each variable's latest value as if measured in every hour.
    """

    patches: int = 4
    width: int = 32
    heads: int = 4
    hidden: int = 64
    rank: int = 16
    latest_only: bool = False


class VariableTerms(NamedTuple):
    """What each variable contributes to the logit, before variables are paired.

    `main_effects` is a, as (variable, window). `vectors` is [q, k], as (variable, window, 2 rank).
    """

    main_effects: Tensor
    vectors: Tensor


class VariableLinear(nn.Module):
    """A linear layer with weights that all variables share, plus an offset for each variable.

    The offsets are `own` and `own_bias`. Each of the `groups` has separate weights.
    """

    def __init__(
        self, variable_count: int, inputs: int, outputs: int, groups: int, gain: float
    ) -> None:
        super().__init__()
        spread = gain / inputs**0.5
        self.shared = nn.Parameter(torch.randn(groups, 1, inputs, outputs) * spread)
        self.own = nn.Parameter(torch.randn(groups, variable_count, inputs, outputs) * spread * 0.3)
        self.own_bias = nn.Parameter(torch.randn(groups, variable_count, 1, outputs) * gain * 0.2)

    def forward(self, x: Tensor) -> Tensor:
        """Map (group, variable, window, inputs) to (group, variable, window, outputs)."""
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
        # A product with this matrix sums within heads, far faster than many tiny batched products.
        head_of = torch.eye(sizes.heads).repeat_interleave(width // sizes.heads, dim=0)
        self.register_buffer("head_of", head_of, persistent=False)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (patch, row, width) to (row, width)."""
        newest = tokens[-1]
        attention = ((tokens * self.query(newest)) @ self.head_of).softmax(dim=0)
        newest = newest + self.output(((attention @ self.head_of.T) * tokens).sum(dim=0))
        result: Tensor = newest + self.contract(self.expand(newest).relu())
        return result


class PairwiseTransformer(nn.Module):
    """The served network, which gives a logit and each variable's exact SHAP value.

    `timed` is 0 for each variable whose measurement times it cannot see. The `mean_` buffers are
    means over the background, and `mean_own` is that of the main effects. Checkpoints store
    parameters and buffers under their attribute names, so those names are part of the format.
    """

    timed: Tensor
    centre: Tensor
    scale: Tensor
    mean_own: Tensor
    mean_vectors: Tensor
    mean_pairs: Tensor
    pair_covariance: Tensor

    def __init__(self, variable_count: int, sizes: PairwiseSizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.variable_count = variable_count
        patch_size = _CHANNELS * WINDOW_HOURS // sizes.patches
        self.embed = VariableLinear(variable_count, patch_size, sizes.width, sizes.patches, gain=1)
        self.encoder = Encoder(sizes)
        self.mix = VariableLinear(variable_count, sizes.width, sizes.width, 1, gain=1)
        self.read = VariableLinear(variable_count, sizes.width, 1 + 2 * sizes.rank, 1, gain=0.1)
        self.constant = nn.Parameter(torch.tensor(-2.0))
        self.register_buffer("timed", torch.ones(variable_count, 1))
        self.register_buffer("centre", torch.zeros(variable_count, 1))
        self.register_buffer("scale", torch.ones(variable_count, 1))
        self.register_buffer("mean_own", torch.zeros(variable_count, 1))
        self.register_buffer("mean_vectors", torch.zeros(variable_count, 1, 2 * sizes.rank))
        self.register_buffer("mean_pairs", torch.zeros(variable_count, 1))
        self.register_buffer("pair_covariance", torch.zeros(variable_count, variable_count))

    def forward(self, values: Tensor, ages: Tensor) -> tuple[Tensor, Tensor]:
        """Return the logits, as (window), and the attributions, as (window, variable)."""
        main_effects, vectors = self.terms(values, ages)
        partners = self.partners(vectors)
        crossed = vectors * self.partners(self.mean_vectors) - self.mean_vectors * partners
        pairs = (vectors * partners).sum(dim=-1)
        main_shares = main_effects - self.mean_own
        attributions = main_shares + (pairs + crossed.sum(dim=-1) - self.mean_pairs) / 2
        unknown = _unknown(ages)
        correction = torch.where(unknown, -attributions, self.pair_covariance @ unknown.float() / 2)
        return self._logit(main_effects + correction, pairs), (attributions + correction).T

    def logit(self, values: Tensor, ages: Tensor) -> Tensor:
        return self.combine(self.terms(values, ages))

    def combine(self, terms: VariableTerms) -> Tensor:
        """Return the logits, without the constant that `forward` adds for an unknown variable."""
        return self._logit(terms.main_effects, self._pairs(terms.vectors))

    @property
    def base_logit(self) -> float:
        """The mean logit over the background."""
        return float(self._logit(self.mean_own, self.mean_pairs).detach())

    @torch.no_grad()
    def set_background(self, batches: Iterable[tuple[Tensor, Tensor]]) -> None:
        """Make these windows the background of the attributions. Only their means are kept."""
        totals = []
        count = 0
        for values, ages in batches:
            main_effects, vectors = (term.double() for term in self.terms(values, ages))
            term_sums = [term.sum(dim=1, keepdim=True) for term in (main_effects, vectors)]
            totals.append([*term_sums, self._pair_sums(vectors)])
            count += len(values)
        main_effects, vectors, pairs = (
            torch.stack(sums).sum(0) / count for sums in zip(*totals, strict=True)
        )
        self.mean_own.copy_(main_effects)
        self.mean_vectors.copy_(vectors)
        self.mean_pairs.copy_(pairs.sum(dim=1, keepdim=True))
        self.pair_covariance.copy_(pairs - self._pair_sums(vectors))

    def preparation(self) -> tuple[str, dict[str, list[float]]]:
        """Return the name and the constants of the input scaling, for the manifest."""
        constants = {"centre": self.centre[:, 0].tolist(), "scale": self.scale[:, 0].tolist()}
        return "median_spread_softsign", constants

    @torch.no_grad()
    def inherit(self, pretrained: "PairwiseTransformer") -> None:
        """Copy a pretrained network's weights. Variables that it lacks start with no effect.

        Its measured variables must be the first of this network's, in the same order.
        """
        measured_count = pretrained.variable_count - len(DEMOGRAPHICS)
        columns = [*range(measured_count), *range(-len(DEMOGRAPHICS), 0)]
        self.read.own.copy_(-pretrained.read.shared.expand_as(self.read.own))
        self.read.own_bias.zero_()
        state = self.state_dict()
        for name, tensor in pretrained.state_dict().items():
            if name.endswith((".own", ".own_bias")):
                state[name][:, columns] = tensor
            elif name in ("timed", "centre", "scale") or name.startswith("mean_"):
                state[name][columns] = tensor
            elif name != "pair_covariance":
                state[name].copy_(tensor)

    def _logit(self, main_effects: Tensor, pairs: Tensor) -> Tensor:
        return self.constant + (main_effects + pairs / 2).sum(dim=0)

    def _pairs(self, vectors: Tensor) -> Tensor:
        return (vectors * self.partners(vectors)).sum(dim=-1)

    def _pair_sums(self, vectors: Tensor) -> Tensor:
        """Return g(i, j) summed over the windows, as (variable, variable), with a zero diagonal."""
        queries, keys = (half.flatten(1) for half in vectors.chunk(2, dim=-1))
        products = queries @ keys.T / math.sqrt(self.sizes.rank)
        return (products + products.T).fill_diagonal_(0)

    def partners(self, vectors: Tensor) -> Tensor:
        """Return what [q_i, k_i] is multiplied by to give the sum of g(i, j) over every other j."""
        queries, keys = (vectors.sum(dim=0, keepdim=True) - vectors).chunk(2, dim=-1)
        return torch.cat([keys, queries], dim=-1) / math.sqrt(self.sizes.rank)

    def terms(self, values: Tensor, ages: Tensor) -> VariableTerms:
        """Encode each variable alone. An unknown variable takes its means over the background."""
        sizes = self.sizes
        unknown = _unknown(ages)
        if sizes.latest_only:
            values = values[:, :, -1:].expand(-1, -1, WINDOW_HOURS)
            ages = torch.zeros_like(ages)
        missing = values.isnan()
        scaled = torch.where(missing, 0.0, (values - self.centre) / self.scale)
        ages = torch.where(missing, float(_STALE_HOURS), ages * self.timed)
        channels = (scaled / (1 + scaled.abs() / 5), (1 - ages).relu(), 1 - ages / _STALE_HOURS)
        shape = (-1, self.variable_count, sizes.patches, WINDOW_HOURS // sizes.patches)
        patches = torch.cat([channel.reshape(shape) for channel in channels], dim=-1)
        patches = patches.permute(2, 1, 0, 3)
        tokens = self.embed(patches).relu().reshape(sizes.patches, -1, sizes.width)
        encoded = self.encoder(tokens).reshape(1, self.variable_count, -1, sizes.width)
        outputs = self.read(self.mix(encoded).relu())[0]
        main_effects, vectors = outputs.split([1, 2 * sizes.rank], dim=-1)
        return VariableTerms(
            torch.where(unknown, self.mean_own, main_effects.squeeze(-1)),
            torch.where(unknown[:, :, None], self.mean_vectors, vectors),
        )


def _unknown(ages: Tensor) -> Tensor:
    """Return which variables are unknown, as (variable, window)."""
    return ages[:, :, -1].T == UNKNOWN_AGE
