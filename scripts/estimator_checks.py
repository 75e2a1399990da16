"""Run all of scikit-learn's estimator checks on `AutoCTRClassifier`. The test suite runs the quick ones."""

import warnings
from collections import Counter

from sklearn.utils.estimator_checks import check_estimator

from autoctr_cli import AutoCTRClassifier

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "There are too few rows")
    results = check_estimator(AutoCTRClassifier(), on_fail=None, on_skip=None)
    for result in results:
        if result["status"] != "passed":
            print(result["check_name"], result["status"], repr(result["exception"]))
    print(dict(counts := Counter(result["status"] for result in results)))
    raise SystemExit(counts["failed"] > 0)
