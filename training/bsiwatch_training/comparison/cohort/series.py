"""A source as `train` reads it, so that the transformers can take part."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from bsiwatch.clinical.catalogue import Catalogue
from bsiwatch.clinical.events import Patient
from bsiwatch.evaluation.metrics import Scores
from bsiwatch.scoring.bundle import Bundle
from bsiwatch.scoring.eligibility import Eligibility
from bsiwatch.scoring.manifest import Input
from bsiwatch.scoring.scorer import Scorer
from bsiwatch.windows.builder import Integers, WindowBuilder
from bsiwatch_training.checkpoint import read_checkpoint
from bsiwatch_training.cohorts.cohort import Cohort
from bsiwatch_training.cohorts.inputs import choose_inputs, choose_sufficiency
from bsiwatch_training.cohorts.selection import Criteria, Selection, SpanOutcomes
from bsiwatch_training.cohorts.study import Study
from bsiwatch_training.comparison.cohort.dataset import Dataset, Examples, Fold, sample_rows
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.evaluation.risks import scorable_rows
from bsiwatch_training.facts import overlap_notes, population_of
from bsiwatch_training.fitting.distillation import distil
from bsiwatch_training.fitting.network import Initialisation, Network, predict
from bsiwatch_training.fitting.paper import fit_paper
from bsiwatch_training.progress import silent
from bsiwatch_training.recipes.features import trend_features
from bsiwatch_training.recipes.pairwise import PairwiseTransformer

# A stay's hours are much alike, so a sample of them holds nearly all that there is to learn.
MAX_LEARNED = 24_000
MAX_TESTED = 12_000
LEARNED_FOR_EACH_POSITIVE = 60


class SeriesDataset(Dataset):
    """With `start`, fine-tuning that bundle is a third recipe."""

    def __init__(self, study: Study, asked: Criteria, start: Bundle | None = None) -> None:
        if start is not None:
            Scorer(start, study.catalogue)  # the catalogue must hold its variables
            if start.manifest.recipe != "default":
                raise TrainingError("--from fine-tunes a bundle of the default recipe")
        self._study = study
        self._selection = study.select(asked)
        self._start = start.folder if start else None
        by_patient: dict[Patient, list[SpanOutcomes]] = {}
        digest = hashlib.sha256(repr((self._selection.criteria, start and start.model)).encode())
        for each in self._selection.hours:
            if each.used.any():
                by_patient.setdefault(each.span.chart.patient, []).append(each)
                changes = each.span.chart.changes
                # A sum, since a chart's changes come in no fixed order.
                places = changes["known"] + changes["hour"] + changes["code"]
                values = int((changes["sum"].astype(np.int64) * places).sum())
                digest.update(repr((each.span.stay.admission, each.span.hours, values)).encode())
                digest.update(each.labels.tobytes() + each.used.tobytes())
        self._hours = list(by_patient.values())
        labels = [np.concatenate([e.labels[e.used] for e in own]) for own in self._hours]
        self.positive = np.array([own.any() for own in labels], np.bool_)
        self.negative = np.array([not own.all() for own in labels], np.bool_)
        self.digest = digest.hexdigest()
        self.outcome = self._selection.outcome
        self.credit = study.credit
        self.hourly = self._selection.criteria.question == "hourly"
        self.recipes = ("default", "paper", *["fine_tuned"] * bool(start))
        self.notes = overlap_notes(start, study) if start else []

    def fold(self, learned: Integers, tested: Integers, seed: int) -> Fold:
        first, second = (
            replace(self._selection, hours=[each for n in some for each in self._hours[n]])
            for some in (learned, tested)
        )
        study = self._study
        return _SeriesFold(first, second, study.catalogue, study.latest_only, self._start, seed)


@dataclass
class _SeriesFold(Fold):
    """The two sides are separate cohorts, so that no fitting can reach a tested patient.

    Every model learns from, and is tested on, windows that a `default` bundle would score.
    """

    learned: Selection
    tested: Selection
    catalogue: Catalogue
    latest_only: bool
    start: Path | None
    seed: int

    def train_examples(self) -> Examples:
        cohort = self._cohorts[0]
        positives = cohort.truth.count()[1]
        most = LEARNED_FOR_EACH_POSITIVE * positives if cohort.hourly else MAX_LEARNED
        return self._examples(cohort, min(most, MAX_LEARNED))

    def test_examples(self) -> Examples:
        return self._examples(self._cohorts[1], MAX_TESTED)

    def recipe_scores(self, recipe: str, seed: int) -> Scores:
        learned, tested = self._cohorts
        rows = scorable_rows(self._eligibility, learned, np.flatnonzero(learned.used))
        asked, _ = self._sample(tested, MAX_TESTED)
        network: Network
        if recipe == "paper":
            learned, tested = self._seen_through(self._inputs("paper"))
            network, _ = fit_paper(learned, rows, seed, silent)
            return predict(network, tested, asked)
        origin = Initialisation(None, self.latest_only)
        if recipe == "fine_tuned":
            assert self.start is not None
            start = read_checkpoint(self.start)
            assert isinstance(start.network, PairwiseTransformer)
            origin = origin._replace(pretrained=start.network)
            learned, tested = self._seen_through(self._inputs("default", *start.facts.variables))
        network, _ = distil(learned, rows, origin, self.catalogue, seed, silent)
        return predict(network, tested, asked)

    def _inputs(self, recipe: str, *kept: Input) -> list[Input]:
        charts = {each.span.chart.patient: each.span.chart for each in self.learned.hours}
        return choose_inputs(list(charts.values()), self.catalogue, recipe, kept)

    def _seen_through(self, inputs: list[Input]) -> tuple[Cohort, Cohort]:
        builder = WindowBuilder({each.name: each.carry_hours for each in inputs})
        return Cohort(self.learned, builder), Cohort(self.tested, builder)

    @cached_property
    def _cohorts(self) -> tuple[Cohort, Cohort]:
        return self._seen_through(self._inputs("default"))

    @cached_property
    def _eligibility(self) -> Eligibility:
        enough = choose_sufficiency(self._inputs("default"), self.catalogue, self.latest_only)
        return Eligibility(population_of(self.learned), enough, self._cohorts[0].builder.variables)

    def _sample(self, cohort: Cohort, most: int) -> tuple[Integers, Scores]:
        used = np.flatnonzero(cohort.used)
        some, weights = sample_rows(
            cohort.truth.labels[used], most, np.random.default_rng(self.seed)
        )
        rows = scorable_rows(self._eligibility, cohort, used[some])
        if len(set(cohort.truth.labels[rows])) < 2:
            raise TrainingError(
                "too few windows have enough recent data to be scored: see bsiwatch inspect"
            )
        return rows, weights[np.isin(used[some], rows)]

    def _examples(self, cohort: Cohort, most: int) -> Examples:
        rows, weights = self._sample(cohort, most)
        features = [
            windows.values[:, :, -1] if self.latest_only else trend_features(windows)
            for _, windows in cohort.batches(rows, 256)
        ]
        truth = cohort.truth[rows]
        hours = truth.icu_hours * cohort.hourly
        return Examples(np.concatenate(features), truth.labels, truth.patients, weights, hours)
