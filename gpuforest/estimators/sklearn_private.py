"""All that depends on scikit-learn's private names, which any release may change."""

from types import SimpleNamespace
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.utils import _param_validation as validation
from sklearn.utils import _safe_indexing

HasMethods, StrOptions = validation.HasMethods, validation.StrOptions
Interval, RealNotInt = validation.Interval, validation.RealNotInt
InvalidParameterError = validation.InvalidParameterError
check_constraints, take_rows = BaseEstimator._validate_params, _safe_indexing


def fitted_attribute_table(estimator: Any, doc_link: str = "") -> Any:
    """Show a notebook the stored attributes alone: a property may be gigabytes."""
    stored = SimpleNamespace(**vars(estimator))
    table = BaseEstimator._get_fitted_attr_html(stored, doc_link)
    table.estimator_class = type(estimator)
    return table
