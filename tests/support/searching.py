"""Tuning by leave-one-out with nothing but scikit-learn."""

import numpy as np
from sklearn.model_selection import GridSearchCV, LeaveOneOut


def grid_search(method):
    """Return GridSearchCV's leave-one-out predictions, as (grid entry, subject), and its choice."""
    labels = method.subjects.labels
    grid = [{name: [value] for name, value in parameters.items()} for parameters in method.grid]
    search = GridSearchCV(method.estimator({}), grid, cv=LeaveOneOut(), refit=False)
    results = search.fit(method.subjects.features, labels).cv_results_
    correct = np.array([results[f"split{row}_test_score"] for row in range(len(labels))], bool).T
    return np.where(correct, labels, ~labels), search.best_index_
