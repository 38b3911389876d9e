"""Tuning by leave-one-out with nothing but scikit-learn."""

import numpy as np
from sklearn.model_selection import GridSearchCV, LeaveOneOut


def grid_search(method):
    """Each candidate's class for each left-out subject, and the best candidate's place."""
    features, labels = method.subjects.features, method.subjects.labels
    grid = [{name: [value] for name, value in each.items()} for each in method.candidates]
    search = GridSearchCV(method.estimator({}), grid, cv=LeaveOneOut(), refit=False)
    results = search.fit(features, labels).cv_results_
    right = np.array([results[f"split{n}_test_score"] for n in range(len(labels))], bool).T
    return right == labels, search.best_index_
