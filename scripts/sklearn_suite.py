"""Run the installed scikit-learn's tree and ensemble tests against our estimators.

    python scripts/sklearn_suite.py [pytest options, such as -k warm_start]

Tests that fail by design are listed by cause in sklearn_differences.toml, and are
reported as expected failures; --runxfail shows why each fails. Any other failure is a
fault, and so is a listed test that passes. The types of errors and warnings must match,
but not their wording. Tests that never fit one of our estimators say nothing about
them, and count as skipped. The list is for scikit-learn 1.10.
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
from sklearn.tree._utils import SPLIT_NUMERIC

from gpuforest import estimators
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.tree_view import TreeView

ROOT = Path(sklearn.__file__).parent
_HIST = "ensemble/_hist_gradient_boosting/tests"
FILES = {
    ROOT / "tree/tests/test_tree.py": "tree",
    ROOT / "tree/tests/test_monotonic_tree.py": "monotonic",
    ROOT / "tree/tests/test_split.py": "split",
    ROOT / "ensemble/tests/test_forest.py": "forest",
    ROOT / "ensemble/tests/test_bagging.py": "bagging",
    ROOT / "ensemble/tests/test_weight_boosting.py": "adaboost",
    ROOT / "ensemble/tests/test_gradient_boosting.py": "boosting",
    ROOT / _HIST / "test_gradient_boosting.py": "hist",
    ROOT / _HIST / "test_monotonic_constraints.py": "hist_monotonic",
    ROOT / _HIST / "test_warm_start.py": "hist_warm",
}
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
        manual = Path(__file__).parents[1] / "docs/differences.md"
        for cause in self.differences:
            if f"\n| {cause} |" not in manual.read_text(encoding="utf-8"):
                raise pytest.UsageError(f"{cause!r} is no subject of {manual.name}.")
        # The brute-force test of splits asks their kind, in a private numbering.
        numeric = property(lambda tree: [SPLIT_NUMERIC] * tree.node_count)
        TreeView.split_kind = numeric  # type: ignore[attr-defined]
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

    @pytest.hookimpl(tryfirst=True)  # Before -k leaves any out.
    def pytest_collection_modifyitems(self, items: list[pytest.Function]) -> None:
        named: dict[str, list[pytest.Function]] = {}
        for item in items:
            for name in (item.originalname, item.name.replace("[", ":").rstrip("]")):
                named.setdefault(f"{FILES[item.path]}/{name}", []).append(item)
        for cause, patterns in self.differences.items():
            for pattern in patterns:
                if not (names := fnmatch.filter(named, pattern)):
                    raise pytest.UsageError(f"No test matches {pattern!r}.")
                for item in (item for name in names for item in named[name]):
                    item.add_marker(pytest.mark.xfail(reason=cause, strict=True))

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
    files = map(str, FILES)
    options = [*isolation, *places, *report, *sys.argv[1:], *files]
    return int(pytest.main(options, plugins=[Substitution()]))


if __name__ == "__main__":
    sys.exit(main())
