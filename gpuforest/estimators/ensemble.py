"""What ensembles share: progress, staged predictions, and their trees as estimators."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from gpuforest.arrays import Array
from gpuforest.data import Table
from gpuforest.data.libraries import on_host
from gpuforest.ensembles.bagging import Progress
from gpuforest.estimators.base import Estimator, Finish, on_one_state
from gpuforest.estimators.parameters import parameter, with_parameters
from gpuforest.estimators.trees import DecisionTree
from gpuforest.fitted import Fitted
from gpuforest.kernels.base import Kernels
from gpuforest.tree.model import Model


class Members(Sequence[Any]):
    """A read-only list whose items are made when they are first asked for."""

    def __init__(self, count: int, make: Callable[[int], Any]) -> None:
        self._numbers, self._make = range(count), make
        self._made: dict[int, Any] = {}

    def __len__(self) -> int:
        return len(self._numbers)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[number] for number in self._numbers[index]]
        number = self._numbers[index]
        if number not in self._made:
            self._made[number] = self._make(number)
        return self._made[number]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def __repr__(self) -> str:
        return f"<{len(self)} fitted trees>"


def as_member(template: DecisionTree, whole: Fitted, model: Model) -> DecisionTree:
    """Give one of an ensemble's trees as an estimator with the template's settings."""
    classes = whole.classes if template._is_classifier else None
    tree = type(template)(**template.get_params())
    return tree._adopt(Fitted(whole.schema, model, classes, whole.seed, whole.device))


@with_parameters
class Ensemble(Estimator):
    """Many trees.

    verbose: If positive, show a progress bar with the time left.
    """

    verbose: int = parameter(0, "verbose")

    @contextmanager
    def _progress(self, total: int, unit: str) -> Iterator[Progress]:
        if not self.verbose:
            yield lambda count: None
            return
        from tqdm.auto import tqdm

        with tqdm(total=total, desc=type(self).__name__, unit=unit) as bar:
            yield bar.update

    def _raw_stages(self, kernels: Kernels, table: Table, X: Any) -> Iterator[Array]:
        """Yield the raw predictions after each round."""
        return self._fitted.model.staged_totals(kernels, table)

    def _staged(self, X: Any, finish: Finish) -> Iterator[Any]:
        kernels, table = self._open(X)
        stages = self._raw_stages(kernels, table, X)
        while True:
            # The caller's code between two stages runs outside our device's context.
            with kernels.activate():
                if (raw := next(stages, None)) is None:
                    return
                answer = finish(kernels, raw, X)
            yield answer

    @on_one_state
    def staged_predict(self, X: Any) -> Iterator[Array]:
        """Yield `predict`'s answer after each tree, or each round of boosting."""
        return self._staged(X, self._predictions)

    def staged_score(
        self, X: Any, y: Any, sample_weight: Any = None
    ) -> Iterator[float]:
        """Yield `score`'s answer after each tree, or each round of boosting."""
        y, sample_weight = on_host(y), on_host(sample_weight)
        for predictions in self.staged_predict(X):
            yield self._metric(y, on_host(predictions), sample_weight)


class WithMembers(Ensemble):
    """An ensemble of CART trees, with a round for each."""

    def _template(self) -> DecisionTree:
        """Give an unfitted tree with the settings of the ensemble's trees."""
        raise NotImplementedError

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._template()

    def _categorical_choice(self) -> Any:
        return self._template().categorical_features

    def _is_monotonic(self) -> bool:
        return self._template().monotonic_cst is not None

    @property
    def estimator_(self) -> DecisionTree:
        """An unfitted tree with the settings of the ensemble's trees."""
        self._fitted  # noqa: B018
        return self._template()

    @property
    def estimators_(self) -> Sequence[DecisionTree]:
        """The trees, read-only. Each takes the same X as the ensemble."""
        fitted, template = self._fitted, self._template()

        def member(tree: int) -> DecisionTree:
            return as_member(template, fitted, fitted.model.section(tree, tree + 1))

        return fitted.kept("members", lambda: Members(fitted.model.n_rounds, member))

    def __len__(self) -> int:
        return len(self.estimators_)

    def __bool__(self) -> bool:
        return True  # Otherwise `if estimator:` would ask an unfitted one its length.

    def __getitem__(self, index: Any) -> Any:
        return self.estimators_[index]

    def __iter__(self) -> Iterator[DecisionTree]:
        return iter(self.estimators_)
