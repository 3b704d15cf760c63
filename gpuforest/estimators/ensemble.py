"""What ensembles share: callbacks, stages, and their trees as estimators."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

from sklearn.callback import CallbackSupportMixin

from gpuforest.arrays import Array
from gpuforest.data import Table
from gpuforest.data.libraries import on_host
from gpuforest.estimators.base import Estimator, Finish, on_one_state
from gpuforest.estimators.parameters import parameter, with_parameters
from gpuforest.estimators.progress import Progress
from gpuforest.estimators.sklearn_private import without_task
from gpuforest.estimators.training import Given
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
class Ensemble(Estimator, CallbackSupportMixin):
    """Many trees.

    verbose: If positive, show a progress bar with the time left and the last scores.
    """

    verbose: int = parameter(0, "verbose")

    _size_parameter = "n_estimators"

    def _progress(
        self, given: Given, total: int, unit: str, **metadata: Any
    ) -> AbstractContextManager[Progress]:
        metadata["sample_weight"] = given.sample_weight
        return Progress(self, given, metadata, unit).watching(total)

    def _snapshot(self, fitted: Fitted) -> Self:
        """Give a copy that holds the fit so far, to show to the user's code."""
        twin = copy.copy(self)
        twin.__dict__ = without_task(twin.__dict__)
        return twin._adopt(fitted)

    def _finish(self, fitted: Fitted) -> Self:
        """Adopt a fit's result, without the copies that the fit put on its device."""
        return self._adopt(replace(fitted, model=replace(fitted.model)))

    def _cut_attributes(self, fitted: Fitted, model: Model) -> dict[str, Any]:
        """Give the attributes that suit a model of the state's first rounds."""
        return fitted.attributes

    def _first_rounds(self, fitted: Fitted, rounds: int) -> Fitted:
        whole = fitted.model
        if rounds == whole.n_rounds:
            return fitted
        model = whole.section(0, rounds * whole.trees_per_round)
        model = replace(model, baseline=whole.baseline)
        attributes = self._cut_attributes(fitted, model)
        return replace(fitted, model=model, attributes=attributes)

    @on_one_state
    def truncated(self, rounds: int) -> Self:
        """Give a copy with just the first trees, or the first rounds of boosting."""
        most = self._fitted.model.n_rounds
        if not isinstance(rounds, Integral) or not 1 <= int(rounds) <= most:
            raise ValueError(
                f"rounds must be a whole number from 1 to the {most} that this "
                f"{type(self).__name__} has; got {rounds!r}."
            )
        setattr(self, self._size_parameter, int(rounds))
        return self._adopt(self._first_rounds(self._fitted, int(rounds)))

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
