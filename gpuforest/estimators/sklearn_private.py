"""All that depends on scikit-learn's private names, which any release may change."""

from types import SimpleNamespace
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils import _safe_indexing as take_rows
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    InvalidParameterError,
    RealNotInt,
    StrOptions,
)

__all__ = [
    "HasMethods",
    "Interval",
    "InvalidParameterError",
    "RealNotInt",
    "SklearnEstimator",
    "StrOptions",
    "take_rows",
]


class SklearnEstimator(BaseEstimator):
    """Behaves among scikit-learn's tools as its own estimators do."""

    # From 1.10 on, routing sends its own estimators these without being asked.
    _auto_request_sample_weight = True
    _unasked_fit_metadata: ClassVar[tuple[str, ...]] = ()

    def get_metadata_routing(self) -> Any:
        """Say which metadata each method takes."""
        requests = super().get_metadata_routing()
        if hasattr(requests.fit, "add_auto_request"):
            requests.fit.add_auto_request(*self._unasked_fit_metadata)
        return requests

    def _check_parameters(self) -> None:
        self._validate_params()

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        """Show a notebook the stored attributes alone: a property may be gigabytes."""
        stored = SimpleNamespace(**vars(self))
        table = BaseEstimator._get_fitted_attr_html(stored, doc_link)
        table.estimator_class = type(self)
        return table
