"""Run all of scikit-learn's estimator checks on `AutoCTRClassifier`. The test suite runs the quick ones."""

import argparse
import warnings
from collections import Counter

from sklearn.utils.estimator_checks import check_estimator

from autoctr_cli import AutoCTRClassifier


def main() -> None:
    """Print each check that did not pass and the count of each status. Exit with 1 if a check failed."""
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.filterwarnings("ignore", "There are too few rows")
    results = check_estimator(AutoCTRClassifier(), on_fail=None, on_skip=None)
    for result in results:
        if result["status"] != "passed":
            print(result["check_name"], result["status"], repr(result["exception"]))
    counts = Counter(result["status"] for result in results)
    print(dict(counts))
    raise SystemExit(1 if counts["failed"] else 0)


if __name__ == "__main__":
    main()
