"""What all estimators share: where work runs, the fit's frame, and raw predictions."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import KW_ONLY, replace
from numbers import Integral
from typing import Any, ClassVar, Self, TypeVar, cast

from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from gpuforest.arrays import Array, namespace_of
from gpuforest.data import Table, count_rows, extend_table, learn_table, read_weights
from gpuforest.data.libraries import device_of
from gpuforest.estimators.fitted import Additive, Fitted
from gpuforest.estimators.parameters import one_of, parameter, with_parameters
from gpuforest.estimators.sklearn_private import (
    Interval,
    InvalidParameterError,
    SklearnEstimator,
)
from gpuforest.estimators.training import Training, read_y
from gpuforest.formulas.layout import BINS
from gpuforest.formulas.random import KEY_MASK
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.choice import DEVICE_PATTERN, KERNEL_SETS, choose_kernels

# A method that turns raw predictions on a device into what the user gets for X.
Finish = Callable[[Kernels, Array, Any], Any]

Method = TypeVar("Method", bound=Callable[..., Any])


def on_one_state(method: Method) -> Method:
    """Let a method read the fitted state many times, while another thread refits."""

    @functools.wraps(method)
    def pinned(self: "Estimator", *arguments: Any, **options: Any) -> Any:
        return method(self._pinned(), *arguments, **options)

    return cast(Method, pinned)


@with_parameters
class Estimator(SklearnEstimator):
    """The base of all gpuforest's estimators."""

    _: KW_ONLY
    n_jobs: int | None = parameter(
        None,
        "CPU threads. None takes the cores that the process may use, up to "
        "OMP_NUM_THREADS; -1 takes them all. Results do not depend on it.",
        Integral,
        None,
    )
    kernels: str = parameter(
        "native",
        '"native" runs compiled kernels. "array_api" runs the portable ones, which are '
        "much slower and give the same model.",
        one_of(*KERNEL_SETS),
    )
    device: str = parameter(
        "auto",
        'Where to fit: "cpu", "cuda", "cuda:N", or "auto", which follows data on a GPU '
        "and takes other data to a GPU if one is usable. A prediction runs where its "
        'input is, except that "cpu" copies GPU input to the host.',
        str,
    )
    max_bins: int = parameter(
        BINS - 1,
        "The most bins for a numeric feature, beside one for missing values.",
        Interval(Integral, 2, BINS - 1, closed="both"),
    )
    categorical_features: Any = parameter(
        "from_dtype",
        'Features that are split by sets of levels: "from_dtype" for category and text '
        "columns; a list of names or indices, or a mask; or None.",
        "array-like",
        one_of("from_dtype"),
        None,
    )
    random_state: Any = parameter(
        None,
        "An integer or RandomState that fixes every random choice, on any device.",
        "random_state",
    )

    _is_classifier: ClassVar[bool]
    _is_multi_output: ClassVar[bool] = False

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def __dir__(self) -> list[str]:
        """List the properties without computing them, as scikit-learn would."""
        is_fitted = self.__sklearn_is_fitted__()
        return [
            name
            for name in object.__dir__(self)
            if is_fitted or not isinstance(getattr(type(self), name, None), property)
        ]

    @property
    def _fitted(self) -> Fitted:
        fitted: Fitted | None = self.__dict__.get("_state")
        if fitted is None:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' "
                "before using it."
            )
        return fitted

    def _pinned(self) -> Self:
        """Give a twin that keeps this moment's parameters and fitted state."""
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin

    @on_one_state
    def _without_shown(self) -> dict[str, Any]:
        shown = self._fitted.shown() if self.__sklearn_is_fitted__() else {}
        return {name: item for name, item in vars(self).items() if name not in shown}

    def _adopt(self, fitted: Fitted) -> Self:
        """Replace the fitted state in one assignment, so none is ever half-changed."""
        self.__dict__ = self._without_shown() | fitted.shown() | {"_state": fitted}
        return self

    def __getstate__(self) -> dict[str, Any]:
        return self._without_shown()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if "_state" in state:
            self._adopt(state["_state"])

    def _check_parameters(self) -> None:
        """Refuse what is wrong whatever the data. Subclasses add their own checks."""
        super()._check_parameters()
        if not DEVICE_PATTERN.fullmatch(self.device):
            raise InvalidParameterError(
                f"The 'device' parameter of {type(self).__name__} must be 'auto', "
                f"'cpu', 'cuda' or 'cuda:N'. Got {self.device!r} instead."
            )
        if self.n_jobs == 0:
            raise InvalidParameterError("n_jobs must not be 0; None uses all cores.")

    def _categorical_choice(self) -> Any:
        return self.categorical_features

    def _extended(
        self, previous: Fitted, X: Any, active: Array | None
    ) -> tuple[Fitted, Table]:
        """Give the earlier fit with a schema that has learned X, and X's table."""
        old, model = previous.schema, previous.model
        choice = (self._categorical_choice(), active, model.split_features())
        schema, table = extend_table(old, X, type(self).__name__, *choice)
        model = model.recoded(old, schema, self._is_monotonic())
        return replace(previous, schema=schema, model=model), table

    def _is_monotonic(self) -> bool:
        tree = getattr(self, "estimator", self)
        return getattr(tree, "monotonic_cst", None) is not None

    def _read_y(
        self, y: Any, n_rows: int, active: Array | None, classes: list[Array] | None
    ) -> tuple[list[Array] | None, Array]:
        """Give classes and (rows, width) targets, by the earlier `classes` if any."""
        task = (type(self).__name__, self._is_classifier, self._is_multi_output)
        return read_y(y, n_rows, *task, active, classes)

    @contextmanager
    def _training(
        self, X: Any, y: Any, sample_weight: Any, warm_start: bool = False
    ) -> Iterator[Training]:
        """Check parameters and input, and enter the device that the fit runs on."""
        self._check_parameters()
        previous = self.__dict__.get("_state") if warm_start else None
        n_rows = count_rows(X)
        with device_of(X, y, sample_weight):
            weights = read_weights(sample_weight, n_rows)
            active, n_active = None, n_rows
            if weights is not None:
                n_active = int(namespace_of(weights).count_nonzero(weights))
                active = weights > 0.0 if n_active < n_rows else None
            known = previous and previous.classes
            classes, targets = self._read_y(y, n_rows, active, known)
            if previous is None:
                schema, table = learn_table(X, self._categorical_choice(), active)
                seed = int(check_random_state(self.random_state).randint(KEY_MASK))
            else:
                if targets.shape[1] != previous.n_outputs:
                    raise ValueError(
                        f"y has {targets.shape[1]} outputs, "
                        f"and had {previous.n_outputs}."
                    )
                previous, table = self._extended(previous, X, active)
                schema, seed = previous.schema, previous.seed
        place = (self.device, self.kernels, self.n_jobs)
        kernels = choose_kernels(*place, table.origin, n_rows * table.n_features)
        with kernels.fitting():
            targets = kernels.asarray(targets)
            weights = None if weights is None else kernels.asarray(weights)
            yield Training(
                kernels,
                schema,
                table,
                classes,
                targets,
                weights,
                n_active,
                seed,
                previous,
            )

    def _open(self, X: Any) -> tuple[Kernels, Table]:
        """Check X, and choose kernels where it is, so that host data needs no GPU."""
        table = self._fitted.schema.read(X, type(self).__name__)
        device = "cpu" if self.device == "cpu" else "auto"
        kernels = choose_kernels(device, self.kernels, self.n_jobs, table.origin)
        return kernels, table

    def _additive_form(self) -> Additive | None:
        """Give the raw prediction as a sum of trees, or None if it is not one.

        That is a forest's prediction or probabilities, a booster's prediction before
        its link, and AdaBoostClassifier's decision function.
        """
        return Additive(self._fitted.model)

    def _raw(self, kernels: Kernels, table: Table, X: Any) -> Array:
        """Give (rows, channels) raw predictions, on the kernels' device."""
        form = self._additive_form()
        assert form is not None
        totals = form.model.totals(kernels, table)
        if form.divisor != 1.0:
            totals /= form.divisor
        return totals

    @on_one_state
    def _answer(self, X: Any, finish: Finish) -> Any:
        kernels, table = self._open(X)
        finish = getattr(self, finish.__name__)  # The pinned twin's own.
        with kernels.activate():
            return finish(kernels, self._raw(kernels, table, X), X)

    @on_one_state
    def _leaves(self, X: Any) -> Array:
        """Give each row's leaf in each tree: (rows, trees) int64."""
        kernels, table = self._open(X)
        with kernels.activate():
            leaves = self._fitted.model.leaves(kernels, table)
            return kernels.xp.astype(leaves.T, kernels.xp.int64)

    def _impurity_decreases(self) -> Array:
        """Give each feature's importance, on any scale."""
        return self._fitted.model.feature_gains()

    @property
    @on_one_state
    def feature_importances_(self) -> Array:
        """Each feature's share of what the splits gained: zeros if there is none."""
        decreases = self._impurity_decreases()
        return decreases / (decreases.sum() or 1.0)

    @property
    def is_categorical_(self) -> Array | None:
        """The mask of the categorical features, or None if there is none."""
        mask = self._fitted.schema.level_counts > 0
        return mask if mask.any() else None
