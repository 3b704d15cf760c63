"""Tell a progress bar, and scikit-learn's callbacks, how an ensemble's fit goes."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import sklearn
from sklearn.utils.metadata_routing import get_routing_for_object

from gpuforest.estimators import sklearn_private
from gpuforest.estimators.base import Estimator
from gpuforest.estimators.training import Given
from gpuforest.fitted import Fitted


class Progress:
    """A task of the callback protocol for each tree or round, under one for the fit."""

    def __init__(
        self, estimator: Estimator, given: Given, metadata: dict[str, Any], unit: str
    ) -> None:
        self._estimator, self._given, self._unit = estimator, given, unit
        self._metadata = {name: x for name, x in metadata.items() if x is not None}
        self.bar: Any = None
        self.root: Any = None  # The fit's own task, if there are callbacks.
        self._task: Any = None

    def _arguments(self, hook: str) -> dict[str, Any]:
        metadata = self._metadata
        callbacks = sklearn_private.callbacks_of(self._estimator)
        is_routed = sklearn.get_config()["enable_metadata_routing"]
        # From scikit-learn 1.10 on, routing refuses what no callback has asked for.
        if is_routed and hasattr(callbacks, "get_metadata_routing"):
            asked = get_routing_for_object(callbacks).consumes(hook, metadata.keys())
            metadata = {name: metadata[name] for name in asked}
        X, y = self._given[:2]
        return {"estimator": self._estimator, "X": X, "y": y, "metadata": metadata}

    def _open(self, task: Any) -> Any:
        task.call_on_fit_task_begin(**self._arguments("on_fit_task_begin"))
        return task

    def _close(self, task: Any, state: Callable[[], Fitted]) -> bool:
        def attributes() -> dict[str, Any]:
            return {"__dict__": vars(self._estimator._snapshot(state()))}

        arguments = self._arguments("on_fit_task_end")
        return bool(
            task.call_on_fit_task_end(**arguments, reconstruction_attributes=attributes)
        )

    def begin(self) -> None:
        if self.root is not None and self._task is None:
            self._task = self._open(self.root.subcontext(task_name=self._unit))

    def end(
        self,
        state: Callable[[], Fitted],
        latest: Callable[[], Mapping[str, float]] = dict,
    ) -> bool:
        """Report a tree or round, and tell whether a callback stops the fit there.

        The fit's `state` so far and its `latest` scores are made only if wanted.
        """
        if self.bar is not None:
            self.bar.set_postfix(latest(), refresh=False)
            self.bar.update()
        if self.root is None:
            return False
        self.begin()
        task, self._task = self._task, None
        task.scores = latest()
        return self._close(task, state)

    @contextmanager
    def watching(self, total: int) -> Iterator["Progress"]:
        """Enter this around the work, up to the estimator's adopting its result."""
        estimator = self._estimator
        with ExitStack() as stack:
            if estimator.verbose:
                from tqdm.auto import tqdm

                bar = tqdm(total=total, desc=type(estimator).__name__, unit=self._unit)
                self.bar = stack.enter_context(bar)
            if sklearn_private.callbacks_of(estimator):
                self.root = stack.enter_context(
                    sklearn_private.callback_task(estimator, total)
                )
                self._open(self.root)
            yield self
            for task in (self._task, self.root):
                if task is not None:
                    self._close(task, lambda: estimator._fitted)
