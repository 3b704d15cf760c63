"""Accelerated failure time: log(time) = -raw + scale * noise.

The scale is learned with the trees. Under censoring a wrong one would bias every
predicted time, so each round moves it by one of Newton's steps.
"""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.boosting.cox import weighted_events
from gpuforest.boosting.data import Rows, weight_of
from gpuforest.boosting.objectives import Objective
from gpuforest.data.lifetimes import EVENT, TIME
from gpuforest.formulas.elementary import clip, exp, log, magnitude, maximum, minimum
from gpuforest.formulas.lifetimes import DISTRIBUTIONS, Terms
from gpuforest.formulas.primitives import Value, where
from gpuforest.kernels.base import Kernels, Routine
from gpuforest.tree.grower import Grower
from gpuforest.tree.sums import exact_mean

_LEAST_SCALE, _MOST_SCALE = 1e-3, 1e3
_LEAST_PULL = 1e-50  # Far less would underflow when a split's gain squares it.
_MOST_STEPS = 200
_CONVERGED = 1e-7


class _Routines(NamedTuple):
    derivatives: Routine
    loss: Routine
    newton_terms: Routine
    survival: Routine


@functools.cache
def _routines(terms: Callable[[Value, Value], Terms]) -> _Routines:
    def store_derivatives(
        row: Value,
        events: Value,
        log_times: Value,
        floor: Value,
        raw: Value,
        weights: Value,
        scale: Value,
        pairs: Value,
        for_scale: Value,
    ) -> None:
        """Both are taken times the squared scale, so that penalties keep their size."""
        z = (log_times[row] + raw[row]) / scale[0]
        _, first, second = terms(z, events[row])
        weight = weight_of(weights, row)
        # In a tail the hessian may vanish. This keeps a step within four scales.
        least = maximum(floor, 0.25 * minimum(magnitude(first), 1.0))
        pairs[2 * row] = weight * maximum(second, least)
        pull = where(magnitude(first) > _LEAST_PULL, first, 0.0)
        pairs[2 * row + 1] = -weight * scale[0] * pull
        for_scale[2 * row] = weight * (z * first - events[row])
        for_scale[2 * row + 1] = weight * (z * z * second + events[row])

    def store_loss(
        row: Value,
        events: Value,
        log_times: Value,
        raw: Value,
        scale: Value,
        losses: Value,
    ) -> None:
        value, _, _ = terms((log_times[row] + raw[row]) / scale[0], events[row])
        losses[row] = value + events[row] * log(scale[0])

    def store_newton_terms(
        row: Value,
        scale: Value,
        shift: Value,
        events: Value,
        residuals: Value,
        weights: Value,
        results: Value,
    ) -> None:
        """Differentiate by a stretch and a shift of z, in which the loss is convex."""
        z = (residuals[row] + shift) / scale
        value, first, second = terms(z, events[row])
        weight = weight_of(weights, row)
        results[0, row, 0] = weight * (value + events[row] * log(scale + 0.0 * z))
        results[0, row, 1] = weight * z * second
        results[1, row, 0] = weight * (z * first - events[row])
        results[1, row, 1] = weight * (z * z * second + events[row])
        results[2, row, 0] = weight * first
        results[2, row, 1] = weight * second

    def store_survival(
        row: Value,
        column: Value,
        scale: Value,
        raw: Value,
        times: Value,
        results: Value,
    ) -> None:
        z = (log(times[column]) + raw[row, 0]) / scale
        hazard, _, _ = terms(z, 0.0 * z)
        results[row, column] = where(times[column] > 0.0, exp(-hazard), 1.0)

    return _Routines(store_derivatives, store_loss, store_newton_terms, store_survival)


def _split_target(row: Value, targets: Value, events: Value, log_times: Value) -> None:
    events[row] = targets[row, EVENT]
    log_times[row] = log(targets[row, TIME])


def _step_scale(index: Value, measures: Value, scale: Value) -> None:
    stretch = clip(1.0 - measures[index, 0] / measures[index, 1], 0.5, 2.0)
    stretch = where(measures[index, 1] > 0.0, stretch, 1.0)
    scale[index] = clip(scale[index] / stretch, _LEAST_SCALE, _MOST_SCALE)


class _Failures(NamedTuple):
    events: Array
    log_times: Array
    floor: float  # On a row's hessian.


class FailureTime(Objective):
    """One fit's loss. Its scale, on the device, is shared by all sets of rows."""

    name = "negative log likelihood"
    longest_step = 4.0

    def __init__(self, kernels: Kernels, distribution: str, scale: float = 1.0) -> None:
        self._routines = _routines(DISTRIBUTIONS[distribution])
        self._scale = kernels.zeros(1) + scale

    def prepare(self, kernels: Kernels, rows: Rows) -> Rows:
        is_at_zero = rows.targets[:, TIME] <= 0.0
        if kernels.xp.any(is_at_zero & (weighted_events(rows) > 0.0)):
            raise ValueError(
                "loss='aft' takes the logarithm of time, and y has an event at time 0. "
                "Give it a small positive time, or use loss='cox'."
            )
        events, log_times = kernels.empty(rows.n_rows), kernels.empty(rows.n_rows)
        kernels.each(_split_target, rows.n_rows, rows.targets, events, log_times)
        # Censored rows have small hessians, so a leaf of few events would leap to fit
        # them. Where events are rare all hessians are small, and so is this floor.
        floor = min(0.25, 3.0 * exact_mean(kernels, events, rows.weights))
        return replace(rows, side={"failures": _Failures(events, log_times, floor)})

    def start(self, kernels: Kernels, rows: Rows) -> Array:
        log_times = rows.side["failures"].log_times
        shift = -exact_mean(kernels, log_times, weighted_events(rows))
        scale, shift = self._best_fit(kernels, rows, log_times, shift, True)
        self._scale[...] = scale
        return np.array([shift])

    def best_scale(self, kernels: Kernels, rows: Rows, raw: Array) -> float:
        """Give the scale of greatest likelihood for these predictions."""
        residuals = rows.side["failures"].log_times + raw[:, 0]
        return self._best_fit(kernels, rows, residuals, 0.0, False)[0]

    def adapt(self, kernels: Kernels, rows: Rows, raw: Array) -> None:
        self._scale[...] = self.best_scale(kernels, rows, raw)

    def begin_round(self, grower: Grower, rows: Rows, raw: Array) -> None:
        """One step in `derivatives` keeps the scale close, and reads nothing back."""

    def _best_fit(
        self, kernels: Kernels, rows: Rows, residuals: Array, shift: float, shifts: bool
    ) -> tuple[float, float]:
        """Give a scale and a shift, by Newton's steps, halved until they gain."""
        results = kernels.empty((3, rows.n_rows, 2))
        events, weights = rows.side["failures"].events, rows.weights_or_empty(kernels)
        arrays = (events, residuals, weights, results)

        def totals(scale: float, shift: float) -> list[list[float]]:
            kernels.each(
                self._routines.newton_terms, rows.n_rows, scale, shift, *arrays
            )
            found: list[list[float]] = to_host(kernels.measure(results, True)).tolist()
            return found

        # No z starts far up the tail, where Weibull's loss is an exponential.
        scale = max(0.25 * (float(kernels.xp.max(residuals)) + shift), 1.0)
        best, share = totals(scale, shift), 1.0
        for _ in range(_MOST_STEPS):
            (loss, cross, *_), (by_stretch, stretching, *_), (by_move, moving, *_) = (
                best
            )
            stretch, move = -by_stretch / stretching, 0.0
            if shifts and (determinant := stretching * moving - cross * cross) > 0.0:
                stretch = (cross * by_move - moving * by_stretch) / determinant
                move = (cross * by_stretch - stretching * by_move) / determinant
            if share * (abs(stretch) + abs(move)) < _CONVERGED or scale == _LEAST_SCALE:
                break
            new_scale = scale / max(1.0 + share * stretch, 0.1)
            new_scale = min(max(new_scale, _LEAST_SCALE), _MOST_SCALE)
            new_shift = shift + share * move * new_scale
            if (found := totals(new_scale, new_shift))[0][0] <= loss:
                best, scale, shift, share = found, new_scale, new_shift, 1.0
            else:
                share /= 2.0
        return scale, shift

    def derivatives(
        self, kernels: Kernels, rows: Rows, raw: Array, statistics: Array
    ) -> None:
        for_scale = kernels.empty((1, rows.n_rows, 2))
        raw, *results = (
            kernels.xp.reshape(array, (-1,)) for array in (raw, statistics, for_scale)
        )
        given = (*rows.side["failures"], raw, rows.weights_or_empty(kernels))
        kernels.each(
            self._routines.derivatives, rows.n_rows, *given, self._scale, *results
        )
        kernels.each(_step_scale, 1, kernels.measure(for_scale, True), self._scale)

    def losses(self, kernels: Kernels, rows: Rows, raw: Array) -> Array:
        losses, raw = kernels.empty(rows.n_rows), kernels.xp.reshape(raw, (-1,))
        events, log_times, _ = rows.side["failures"]
        arrays = (events, log_times, raw, self._scale, losses)
        kernels.each(self._routines.loss, rows.n_rows, *arrays)
        return losses


def accelerated_curves(
    kernels: Kernels, distribution: str, scale: float, raw: Array, times: Array
) -> Array:
    """Give the chance that each of (rows, 1) predictions outlasts each time."""
    results = kernels.empty((raw.shape[0], times.shape[0]))
    routine = _routines(DISTRIBUTIONS[distribution]).survival
    kernels.each(routine, results.shape, scale, raw, times, results)
    return results
