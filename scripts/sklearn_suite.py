"""Run the installed scikit-learn's tree and ensemble tests against our estimators.

    python scripts/sklearn_suite.py [pytest options, such as -k warm_start]

Tests that fail by design are listed by cause in sklearn_differences.toml, and are
reported as expected failures; --runxfail shows why each fails. Any other failure is a
fault. The types of errors and warnings must match, but not their wording. Tests
that never fit one of our estimators say nothing about them, and count as skipped.
"""

import fnmatch
import os
import signal
import sys
import tomllib
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest
import sklearn
import sklearn.ensemble
import sklearn.tree

from gpuforest import estimators
from gpuforest.estimators.base import Estimator

ROOT = Path(sklearn.__file__).parent
FILES = (
    "tree/tests/test_tree.py",
    "tree/tests/test_monotonic_tree.py",
    "tree/tests/test_split.py",
    "ensemble/tests/test_forest.py",
    "ensemble/tests/test_bagging.py",
    "ensemble/tests/test_weight_boosting.py",
    "ensemble/tests/test_gradient_boosting.py",
    "ensemble/_hist_gradient_boosting/tests/test_gradient_boosting.py",
    "ensemble/_hist_gradient_boosting/tests/test_monotonic_constraints.py",
    "ensemble/_hist_gradient_boosting/tests/test_warm_start.py",
)
SECONDS_PER_TEST = 120


def _time_out(*_: Any) -> None:
    pytest.fail(f"Not done after {SECONDS_PER_TEST} seconds.")


def _ignoring_the_message(expect: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arguments, match=None, **options: expect(*arguments, **options)


class Substitution:
    """A pytest plugin that puts our classes where the tests import scikit-learn's."""

    def __init__(self) -> None:
        listing = Path(__file__).with_name("sklearn_differences.toml")
        self.differences = tomllib.loads(listing.read_text(encoding="utf-8"))
        self.has_fitted = False

    def pytest_configure(self) -> None:
        for name in estimators.__all__:
            module = sklearn.tree if "DecisionTree" in name else sklearn.ensemble
            setattr(module, name, getattr(estimators, name))
        # Messages are worded differently, and tests go on to check more after one.
        for name in ("raises", "warns"):
            setattr(pytest, name, _ignoring_the_message(getattr(pytest, name)))
        check = Estimator._check_parameters

        def note_fit(estimator: Estimator) -> None:
            self.has_fitted = True
            check(estimator)

        Estimator._check_parameters = note_fit  # type: ignore[method-assign, assignment]

    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        for item in items:
            for cause, patterns in self.differences.items():
                names = (item.originalname, item.name.replace("[", ":").rstrip("]"))
                if any(fnmatch.filter(names, pattern) for pattern in patterns):
                    item.add_marker(pytest.mark.xfail(reason=cause))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self) -> Generator[None, None, None]:
        self.has_fitted = False
        signal.signal(signal.SIGALRM, _time_out)
        signal.alarm(SECONDS_PER_TEST)
        try:
            yield
        finally:
            signal.alarm(0)
        if not self.has_fitted:
            pytest.skip("fits none of our estimators")


def main() -> int:
    sys.dont_write_bytecode = True  # The tests are in an installed package.
    isolation = ["-c", os.devnull, "-p", "no:cacheprovider"]
    places = [f"--rootdir={ROOT}", f"--confcutdir={ROOT}"]
    report = ["-q", "--tb=line", "--disable-warnings"]
    files = [str(ROOT / file) for file in FILES]
    options = [*isolation, *places, *report, *sys.argv[1:], *files]
    return int(pytest.main(options, plugins=[Substitution()]))


if __name__ == "__main__":
    sys.exit(main())
