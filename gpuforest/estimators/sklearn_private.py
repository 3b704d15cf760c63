"""All that depends on scikit-learn's private names, which any release may change."""

import functools
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.callback._callback_support import callback_management_context
from sklearn.utils import _param_validation as validation
from sklearn.utils import _safe_indexing

HasMethods, StrOptions = validation.HasMethods, validation.StrOptions
Interval, RealNotInt = validation.Interval, validation.RealNotInt
InvalidParameterError = validation.InvalidParameterError
take_rows = _safe_indexing


@functools.cache
def _defaults(kind: type) -> dict[str, Any]:
    parameters = inspect.signature(kind).parameters
    return {name: parameter.default for name, parameter in parameters.items()}


def check_constraints(estimator: Any) -> None:
    """Check the parameters that were set. All of them take a tenth of a small fit."""
    kind: type = type(estimator)
    given = {
        name: value
        for name, default in _defaults(kind).items()
        if (value := getattr(estimator, name, default)) is not default
    }
    constraints = estimator._parameter_constraints
    validation.validate_parameter_constraints(constraints, given, kind.__name__)


def fitted_attribute_table(estimator: Any, doc_link: str = "") -> Any:
    """Show a notebook the stored attributes alone: a property may be gigabytes."""
    stored = SimpleNamespace(**vars(estimator))
    table = BaseEstimator._get_fitted_attr_html(stored, doc_link)
    table.estimator_class = type(estimator)
    return table


def callbacks_of(estimator: Any) -> Any:
    return vars(estimator).get("_skl_callbacks", ())


@contextmanager
def callback_task(estimator: Any, subtasks: int) -> Iterator[Any]:
    """Set up the estimator's callbacks, give the fit's task, and tear them down."""
    with callback_management_context(estimator):
        yield estimator._init_callback_context(max_subtasks=subtasks)


def without_task(settings: dict[str, Any]) -> dict[str, Any]:
    """Leave out of an estimator's dict what belongs to a fit under way."""
    running = (
        "_callback_fit_ctx",
        "_skl_callbacks_to_teardown",
        "_parent_callback_ctx",
    )
    return {name: item for name, item in settings.items() if name not in running}
