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
from bsiwatch_training.comparison.cohort.dataset import Dataset, Examples, RecipeFold, sample_rows
from bsiwatch_training.errors import TrainingError
from bsiwatch_training.evaluation.risks import scorable_rows
from bsiwatch_training.facts import overlap_notes, population_of
from bsiwatch_training.fitting.distillation import distil
from bsiwatch_training.fitting.network import Initialisation, Network, predict
from bsiwatch_training.fitting.paper import fit_paper
from bsiwatch_training.progress import silent
from bsiwatch_training.recipes.features import FEATURE_BATCH_SIZE, trend_features
from bsiwatch_training.recipes.pairwise import PairwiseTransformer

# A stay's hours are much alike, so a sample of them holds nearly all that there is to learn.
MAX_TRAIN_ROWS = 24_000
MAX_TEST_ROWS = 12_000
MAX_TRAIN_ROWS_PER_POSITIVE = 60


class SeriesDataset(Dataset):
    """A study's patients with their time series, on which the recipes can be fitted too.

    With `start`, fine-tuning that bundle is a third recipe.
    """

    def __init__(self, study: Study, criteria: Criteria, start: Bundle | None = None) -> None:
        if start is not None:
            Scorer(start, study.catalogue)  # This raises if the catalogue lacks its variables.
            if start.manifest.recipe != "default":
                raise TrainingError("--from fine-tunes a bundle of the default recipe")
        self._study = study
        self._selection = study.select(criteria)
        self._start = start.folder if start else None
        by_patient: dict[Patient, list[SpanOutcomes]] = {}
        digest = hashlib.sha256(repr((self._selection.criteria, start and start.model)).encode())
        for outcomes in self._selection.hours:
            if outcomes.used.any():
                by_patient.setdefault(outcomes.span.chart.patient, []).append(outcomes)
                digest.update(_fingerprint(outcomes))
        self._patient_spans = list(by_patient.values())
        patient_labels = [
            np.concatenate([outcomes.labels[outcomes.used] for outcomes in spans])
            for spans in self._patient_spans
        ]
        self.positive = np.array([labels.any() for labels in patient_labels], np.bool_)
        self.negative = np.array([not labels.all() for labels in patient_labels], np.bool_)
        self.digest = digest.hexdigest()
        self.outcome = self._selection.outcome
        self.credit = study.credit
        self.hourly = self._selection.criteria.question == "hourly"
        self.recipes = ("default", "paper", "fine_tuned") if start else ("default", "paper")
        self.notes = overlap_notes(start, study) if start else []

    def fold(self, train_patients: Integers, test_patients: Integers, seed: int) -> RecipeFold:
        train = self._select(train_patients)
        test = self._select(test_patients)
        study = self._study
        return _SeriesFold(train, test, study.catalogue, study.latest_only, self._start, seed)

    def _select(self, patients: Integers) -> Selection:
        hours = [outcomes for patient in patients for outcomes in self._patient_spans[patient]]
        return replace(self._selection, hours=hours)


def _fingerprint(outcomes: SpanOutcomes) -> bytes:
    """Return bytes that change whenever the span's measurements or outcomes do."""
    span = outcomes.span
    changes = span.chart.changes
    # A chart's changes come in no fixed order, so they are reduced to a weighted sum.
    weights = changes["known"] + changes["hour"] + changes["code"]
    checksum = int((changes["sum"].astype(np.int64) * weights).sum())
    header = repr((span.stay.admission, span.hours, checksum)).encode()
    return header + outcomes.labels.tobytes() + outcomes.used.tobytes()


@dataclass
class _SeriesFold(RecipeFold):
    """A fold whose two sides are separate cohorts, so that no fitting can reach a test patient.

    Every model is trained and tested on windows that a `default` bundle would score.
    """

    train: Selection
    test: Selection
    catalogue: Catalogue
    latest_only: bool
    start: Path | None
    seed: int

    def train_examples(self) -> Examples:
        train, _ = self._cohorts
        max_rows = MAX_TRAIN_ROWS
        if train.hourly:
            _, positives = train.truth.count()
            max_rows = min(max_rows, MAX_TRAIN_ROWS_PER_POSITIVE * positives)
        return self._examples(train, max_rows)

    def test_examples(self) -> Examples:
        _, test = self._cohorts
        return self._examples(test, MAX_TEST_ROWS)

    def recipe_scores(self, recipe: str, seed: int) -> Scores:
        train, test = self._cohorts
        train_rows = scorable_rows(self._eligibility, train, np.flatnonzero(train.used))
        test_rows, _ = self._sample(test, MAX_TEST_ROWS)
        network: Network
        if recipe == "paper":
            train, test = self._build_cohorts(self._inputs("paper"))
            network, _ = fit_paper(train, train_rows, seed, silent)
            return predict(network, test, test_rows)
        initialisation = Initialisation(None, self.latest_only)
        if recipe == "fine_tuned":
            assert self.start is not None
            checkpoint = read_checkpoint(self.start)
            assert isinstance(checkpoint.network, PairwiseTransformer)
            initialisation = Initialisation(checkpoint.network, self.latest_only)
            train, test = self._build_cohorts(self._inputs("default", *checkpoint.facts.variables))
        network, _ = distil(train, train_rows, initialisation, self.catalogue, seed, silent)
        return predict(network, test, test_rows)

    def _inputs(self, recipe: str, *inherited: Input) -> list[Input]:
        charts = {outcomes.span.chart.patient: outcomes.span.chart for outcomes in self.train.hours}
        return choose_inputs(list(charts.values()), self.catalogue, recipe, inherited)

    def _build_cohorts(self, inputs: list[Input]) -> tuple[Cohort, Cohort]:
        builder = WindowBuilder({variable.name: variable.carry_hours for variable in inputs})
        return Cohort(self.train, builder), Cohort(self.test, builder)

    @cached_property
    def _cohorts(self) -> tuple[Cohort, Cohort]:
        return self._build_cohorts(self._inputs("default"))

    @cached_property
    def _eligibility(self) -> Eligibility:
        train, _ = self._cohorts
        sufficiency = choose_sufficiency(self._inputs("default"), self.catalogue, self.latest_only)
        return Eligibility(population_of(self.train), sufficiency, train.builder.variables)

    def _sample(self, cohort: Cohort, max_rows: int) -> tuple[Integers, Scores]:
        """Return the scorable rows of a sample, and their weights. It is the same on every call."""
        used = np.flatnonzero(cohort.used)
        random = np.random.default_rng(self.seed)
        sample, weights = sample_rows(cohort.truth.labels[used], max_rows, random)
        rows = scorable_rows(self._eligibility, cohort, used[sample])
        if len(set(cohort.truth.labels[rows])) < 2:
            raise TrainingError(
                "too few windows have enough recent data to be scored: see bsiwatch inspect"
            )
        return rows, weights[np.isin(used[sample], rows)]

    def _examples(self, cohort: Cohort, max_rows: int) -> Examples:
        rows, weights = self._sample(cohort, max_rows)
        features = [
            windows.values[:, :, -1] if self.latest_only else trend_features(windows)
            for _, windows in cohort.batches(rows, FEATURE_BATCH_SIZE)
        ]
        truth = cohort.truth[rows]
        icu_hours = truth.icu_hours if cohort.hourly else np.zeros_like(truth.icu_hours)
        return Examples(np.concatenate(features), truth.labels, truth.patients, weights, icu_hours)
