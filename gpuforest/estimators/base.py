"""What all estimators share: where work runs, the fit's frame, and predictions."""

import copy
import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any, ClassVar, Self, TypeVar, cast

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import check_random_state

from gpuforest import data
from gpuforest.arrays import Array, namespace_of
from gpuforest.boosting.links import inverse_link
from gpuforest.data import Table, like_input
from gpuforest.data.libraries import device_of
from gpuforest.data.zoom import MAX_FINE_BINS
from gpuforest.estimators import sklearn_private
from gpuforest.estimators.parameters import one_of, parameter, with_parameters
from gpuforest.estimators.sklearn_private import Interval, InvalidParameterError
from gpuforest.estimators.training import Training, read_y
from gpuforest.explain.shap import Cover, expected_totals, shap_totals
from gpuforest.fitted import Additive, Fitted
from gpuforest.formulas.random import KEY_MASK
from gpuforest.io.state import pickled, unpickle
from gpuforest.kernels.base import Kernels
from gpuforest.kernels.choice import DEVICE_PATTERN, KERNEL_SETS, choose_kernels

# A method that turns raw predictions on a device into what the user gets for X.
Finish = Callable[[Kernels, Array, Any], Any]
Method = TypeVar("Method", bound=Callable[..., Any])


def on_one_state(method: Method) -> Method:
    """Let a method read the fitted state many times, while another thread refits."""

    @functools.wraps(method)
    def on_a_copy(self: "Estimator", *arguments: Any, **options: Any) -> Any:
        return method(self.__copy__(), *arguments, **options)

    return cast(Method, on_a_copy)


def squeezed(raw: Array) -> Array:
    return raw[:, 0, ...] if raw.shape[1] == 1 else raw


@with_parameters
class Estimator(BaseEstimator):
    """The base of all gpuforest's estimators.

    random_state: An integer or RandomState that fixes every random choice, on any
        device.
    categorical_features: Features that are split by sets of levels: "from_dtype" for
        category and text columns; a list of names or indices, or a mask; or None.
    max_bins: The most bins for a numeric feature, beside one for missing values: up to
        65,535. "auto" is that where 255 would hide a pattern in the target, else 255.
    device: Where to fit: "cpu", "cuda", "cuda:N", or "auto", which follows data on a
        GPU and takes other data to a GPU if one is usable. A prediction runs where its
        input is, except that "cpu" copies GPU input to the host.
    kernels: "native" runs compiled kernels. "array_api" runs the portable ones, which
        are much slower and give the same model.
    n_jobs: CPU threads. None takes the cores that the process may use, up to
        OMP_NUM_THREADS; -1 takes them all. Results do not depend on it.
    """

    random_state: Any = parameter(None, "random_state")
    categorical_features: Any = parameter(
        "from_dtype", "array-like", one_of("from_dtype"), None
    )
    max_bins: int | str = parameter(
        "auto", Interval(Integral, 2, MAX_FINE_BINS, closed="both"), one_of("auto")
    )
    device: str = parameter("auto", str)
    kernels: str = parameter("native", one_of(*KERNEL_SETS))
    n_jobs: int | None = parameter(None, Integral, None)

    _is_classifier: ClassVar[bool] = False
    _is_multi_output: ClassVar[bool] = False
    # From 1.10 on, routing sends weights to scikit-learn's estimators unasked.
    _auto_request_sample_weight = True
    _get_fitted_attr_html = sklearn_private.fitted_attribute_table

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        tags.target_tags.multi_output = self._is_multi_output
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_state" in self.__dict__

    def __dir__(self) -> list[str]:
        """List the properties without computing them, as scikit-learn would."""
        names = object.__dir__(self)
        if self.__sklearn_is_fitted__():
            return list(names)
        members = (vars(base).items() for base in type(self).__mro__)
        hidden = {n for own in members for n, item in own if isinstance(item, property)}
        return [name for name in names if name not in hidden]

    @property
    def _fitted(self) -> Fitted:
        fitted: Fitted | None = self.__dict__.get("_state")
        if fitted is None:
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' "
                "before using it."
            )
        return fitted

    def _settings(self) -> dict[str, Any]:
        """Give the instance's dict, without the attributes that its state shows."""
        own = self.__dict__.copy()
        shown = own["_state"].shown() if "_state" in own else {}
        return {name: item for name, item in own.items() if name not in shown}

    def _adopt(self, fitted: Fitted) -> Self:
        """Replace the fitted state in one assignment, so none is ever half-changed."""
        self.__dict__ = self._settings() | fitted.shown() | {"_state": fitted}
        return self

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__.copy()
        return twin

    def __getstate__(self) -> dict[str, Any]:
        state = self._settings()
        return state | (
            {"_state": pickled(state["_state"])} if "_state" in state else {}
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        if (stored := self.__dict__.pop("_state", None)) is not None:
            # A pickle of format 1 has called `unpickle` by itself.
            self._adopt(stored if isinstance(stored, Fitted) else unpickle(*stored))

    def _check_parameters(self) -> None:
        """Refuse what is wrong whatever the data. Subclasses add their own checks."""
        sklearn_private.check_constraints(self)
        if not DEVICE_PATTERN.fullmatch(self.device):
            raise InvalidParameterError(
                f"The 'device' parameter of {type(self).__name__} must be 'auto', "
                f"'cpu', 'cuda' or 'cuda:N'. Got {self.device!r} instead."
            )
        if self.n_jobs == 0:
            raise InvalidParameterError("n_jobs must not be 0; None uses all cores.")

    def _categorical_choice(self) -> Any:
        return self.categorical_features

    def _is_monotonic(self) -> bool:
        return False

    def _class_weight_choice(self) -> Any:
        return None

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
        n_rows, choice = data.count_rows(X), self._categorical_choice()
        with device_of(X, y, sample_weight):
            weights = data.read_weights(sample_weight, n_rows)
            active, n_active = None, n_rows
            if weights is not None:
                n_active = int(namespace_of(weights).count_nonzero(weights))
                active = weights > 0.0 if n_active < n_rows else None
            known = previous and previous.classes
            classes, targets = self._read_y(y, n_rows, active, known)
            if previous is None:
                schema, table = data.learn_table(X, choice, active)
                seed = int(check_random_state(self.random_state).randint(KEY_MASK))
            else:
                self._check_width(previous, targets)
                old, model, seed = previous.schema, previous.model, previous.seed
                learning = (type(self).__name__, choice, active, model.split_features())
                schema, table = data.extend_table(old, X, *learning)
                model = model.recoded(old, schema, self._is_monotonic())
                previous = replace(previous, schema=schema, model=model)
        place = (self.device, self.kernels, self.n_jobs)
        kernels = choose_kernels(*place, table.origin, n_rows * table.n_features)
        with kernels.fitting():
            weights = None if weights is None else kernels.asarray(weights)
            rows = (classes, kernels.asarray(targets), weights, n_active)
            yield Training(kernels, schema, table, *rows, seed, previous)

    def _check_width(self, fitted: Fitted, targets: Array) -> None:
        before = 1 if fitted.link == "sorted" else fitted.n_outputs
        if self._is_multi_output and (width := targets.shape[1]) != before:
            raise ValueError(f"y has {width} outputs, and had {before}.")

    def _open(self, X: Any, by_rows: bool = False) -> tuple[Kernels, Table]:
        """Check X, and choose kernels where it is, so that host data needs no GPU."""
        table = self._fitted.schema.read(X, type(self).__name__)
        device = "cpu" if self.device == "cpu" else "auto"
        # Counting the cores would take a tenth of one row's time.
        n_jobs = 1 if by_rows and table.n_rows == 1 else self.n_jobs
        return choose_kernels(device, self.kernels, n_jobs, table.origin), table

    def _additive_form(self) -> Additive | None:
        """Give the raw prediction as a sum of trees, or None if it is not one.

        That is a forest's prediction or probabilities, a booster's prediction before
        its link, and AdaBoostClassifier's decision function.
        """
        return Additive(self._fitted.model)

    def _raw(self, kernels: Kernels, table: Table, X: Any) -> Array:
        """Give (rows, channels) raw predictions, on the kernels' device."""
        form = self._sum_of_trees(ValueError)
        totals = form.model.totals(kernels, table)
        if form.divisor != 1.0:
            totals /= form.divisor
        return totals

    def _answer(self, X: Any, finish: Finish) -> Any:
        kernels, table = self._open(X, by_rows=True)
        with kernels.activate():
            return finish(kernels, self._raw(kernels, table, X), X)

    def _leaves(self, X: Any) -> Array:
        """Give each row's leaf in each tree: (rows, trees) int64."""
        kernels, table = self._open(X)
        with kernels.activate():
            leaves = self._fitted.model.leaves(kernels, table)
            return kernels.xp.astype(leaves.T, kernels.xp.int64)

    def _predictions(self, kernels: Kernels, raw: Array, X: Any) -> Array:
        values = inverse_link(kernels, link := self._fitted.link, raw)
        return like_input(values if link == "sorted" else squeezed(values), X)

    @on_one_state
    def predict(self, X: Any) -> Array:
        """Give each row's value or class: (rows,), or (rows, outputs)."""
        return self._answer(X, self._predictions)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Give a regressor's R², or a classifier's accuracy."""
        return float(self._metric(y, self.predict(X), sample_weight))

    def _shap_cover(self) -> Cover:
        """Say what stands for the training rows in a node.

        Behind a link, its weight may be a hessian or AdaBoost's own weights, which
        describe a round of boosting and not the data.
        """
        return "weights" if self._fitted.link in ("identity", "sorted") else "counts"

    def _sum_of_trees(self, refusal: type[Exception]) -> Additive:
        if (form := self._additive_form()) is None:
            has_init = self._fitted.init is not None
            cause = "adds those of its `init`" if has_init else "takes their median"
            raise refusal(
                "Tree SHAP needs a model whose prediction is the sum of trees' "
                f"predictions, but this {type(self).__name__} {cause}."
            )
        return form

    @on_one_state
    def shap_values(self, X: Any) -> Array:
        """Give each feature's exact, path-dependent Tree SHAP value in each row.

        The shape is (rows, features), with a last axis where there are several classes
        or outputs. A row's values and `expected_value_` add up to `decision_function`
        if there is one, and else to `predict_proba`, or to `predict` before its link.
        """
        (model, divisor), fitted = self._sum_of_trees(ValueError), self._fitted
        kernels, table = self._open(X)
        leaves = model.trees.values
        # The second of two probabilities mirrors the first.
        if mirrors := fitted.class_counts == (2,) and leaves.shape[1] == 2:
            model = fitted.kept(
                "first", lambda: model.with_values(leaves[:, :1].copy())
            )
        with kernels.activate():
            values = shap_totals(kernels, model, table, self._shap_cover())
            values /= divisor
            if mirrors:
                values = kernels.xp.concat([values, 0.0 - values], axis=2)
            return like_input(values[:, :, 0] if values.shape[2] == 1 else values, X)

    @property
    @on_one_state
    def expected_value_(self) -> Any:
        """The raw prediction with no feature known: a float, or one for each class."""
        (model, divisor), cover = self._sum_of_trees(AttributeError), self._shap_cover()
        totals = self._fitted.kept("expected", lambda: expected_totals(model, cover))
        # NumPy's float, since the shap package asks for its shape.
        return (totals[0] if len(totals) == 1 else totals) / divisor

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


def pinned(model: Any) -> tuple[Any, Fitted]:
    """Give a copy of a user's estimator, which no refit changes, and its state."""
    if not isinstance(model, Estimator):
        hint = " Pass its best_estimator_." * hasattr(model, "best_estimator_")
        raise TypeError(
            f"Expected a gpuforest estimator, and got a {type(model).__module__}."
            f"{type(model).__name__}.{hint}"
        )
    twin = copy.copy(model)
    return twin, twin._fitted
