"""Real windows with labels given at random. Usage: leakage.py PHYSIONET_FOLDER

Both recipes must find nothing. SMOTE before the split, as in Peng et al., finds a great deal.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.recipes import POSITIVE, STAYS, cell
from bsiwatch.clinical.catalogue import load_catalogue
from bsiwatch.clinical.cultures import CultureRule
from bsiwatch.evaluation.metrics import Ranking
from bsiwatch.formats.layouts import open_source
from bsiwatch.formats.source import ReadOptions
from bsiwatch_training.cohorts.selection import Criteria, Selection, SpanOutcomes
from bsiwatch_training.cohorts.study import Study
from bsiwatch_training.fitting import paper
from bsiwatch_training.pipeline import Plan, Training
from bsiwatch_training.recipes.paper import PaperSizes, PaperTransformer


class ShuffledStudy(Study):
    """A study that selects a sample of real windows, and labels them at random."""

    def select(self, criteria: Criteria) -> Selection:
        selection = super().select(criteria)
        order = np.random.default_rng(0).permutation(len(selection.hours))
        sample = [selection.hours[index] for index in order[:STAYS]]
        selection.hours = [
            SpanOutcomes.single_window(outcomes.span, rank < POSITIVE, outcomes.event_hour[0])
            for rank, outcomes in enumerate(sample)
        ]
        return selection

    def select_at_each_lead(self, criteria: Criteria) -> dict[int, Selection]:
        return {}


def smote_then_split(training: Training) -> float:
    """Return the test AUROC when SMOTE runs before the split, which leaks the test rows."""
    cohort = training.cohort
    values = torch.from_numpy(cohort.timeline.windows(np.arange(len(cohort.used))).values)
    torch.manual_seed(0)
    parameters = paper.PaperHyperparameters(PaperSizes(width=48, layers=2), 2e-3, 1e-5, epochs=30)
    network = PaperTransformer(values.shape[1], parameters.sizes)
    network.fit_preparation(values)
    examples, labels = paper.oversample(network.prepare(values), cohort.truth.labels, seed=0)
    is_test = torch.rand(len(labels)) < 0.3
    paper.fit_examples(network, examples[~is_test], labels[~is_test], parameters)
    with torch.no_grad():
        logits = network.cpu().classify(examples[is_test]).double().numpy()
    return Ranking(labels[is_test].numpy() > 0, logits).auroc()


def main(source: Path, folder: Path) -> None:
    reading = ReadOptions(load_catalogue())
    study = ShuffledStudy(open_source(source, reading), reading, CultureRule())
    for recipe in ("default", "paper"):
        training = Training(study, Criteria("culture"), Plan(recipe))
        report = json.loads((training.run(folder / recipe).folder / "report.json").read_bytes())
        print(f"{recipe}, split first: AUROC {cell(report['test'])}")
    print(f"paper, SMOTE first: AUROC {smote_then_split(training):.3f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), Path(scratch))
