"""Cox's partial likelihood, with Breslow's treatment of tied times.

A row is at risk up to and including its own time. Each event adds its weight, over the
total risk at its time, to the baseline hazard. The gradient is then that of a Poisson
count whose exposure is the baseline hazard up to the row's time.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuforest.arrays import Array, namespace_of, to_host
from gpuforest.boosting.data import Rows, weight_of
from gpuforest.boosting.objectives import Objective
from gpuforest.data.lifetimes import EVENT, TIME
from gpuforest.formulas.elementary import clip, exp, log, maximum, minimum
from gpuforest.formulas.primitives import Value, where
from gpuforest.kernels.base import Kernels

_BLOCK_BITS = 5
_BLOCK = 1 << _BLOCK_BITS
_MOST_RISK = 250.0  # Its exponential, times any weight, can be summed and inverted.


def _sum_block(block: Value, values: Value, totals: Value) -> None:
    total = 0.0 * values[block * _BLOCK]
    for offset in range(_BLOCK):
        index = block * _BLOCK + offset
        at = minimum(index, values.shape[0] - 1)
        total = total + where(index == at, values[at], 0.0)
        values[at] = total
    totals[block] = total


def _add_earlier_blocks(index: Value, totals: Value, values: Value) -> None:
    values[index + _BLOCK] += totals[index >> _BLOCK_BITS]


def _accumulate(kernels: Kernels, values: Array) -> None:
    """Turn floats into running sums, added in the same order on every device.

    Fixed point would lose the last risk sets, which are tiny beside the first.
    """
    totals = kernels.empty(-(-values.shape[0] // _BLOCK))
    kernels.each(_sum_block, totals.shape[0], values, totals)
    if totals.shape[0] > 1:
        _accumulate(kernels, totals)
        kernels.each(_add_earlier_blocks, values.shape[0] - _BLOCK, totals, values)


def _hazard_ratio(risk: Value) -> Value:
    return exp(clip(risk, -_MOST_RISK, _MOST_RISK))


def _store_ratio(row: Value, raw: Value, weights: Value, ratios: Value) -> None:
    ratios[row] = weight_of(weights, row) * _hazard_ratio(raw[row])


def _gather(place: Value, order: Value, values: Value, gathered: Value) -> None:
    gathered[place] = values[order[place]]


def _store_jump(
    event: Value,
    events: Value,
    ends: Value,
    weights: Value,
    at_risk: Value,
    hazards: Value,
) -> None:
    weight = weight_of(weights, events[event])
    hazards[event] = where(weight > 0.0, weight / at_risk[ends[event]], 0.0)


def _store_derivatives(
    row: Value,
    targets: Value,
    passed: Value,
    weights: Value,
    ratios: Value,
    hazards: Value,
    pairs: Value,
) -> None:
    hazard = where(passed[row] > 0, hazards[maximum(passed[row] - 1, 0)], 0.0)
    expected = ratios[row] * hazard
    pairs[2 * row] = expected
    pairs[2 * row + 1] = weight_of(weights, row) * targets[row, EVENT] - expected


def _store_loss(
    event: Value, events: Value, ends: Value, raw: Value, at_risk: Value, losses: Value
) -> None:
    losses[events[event]] = log(at_risk[ends[event]]) - raw[events[event]]


def weighted_events(rows: Rows) -> Array:
    """Give each row's weight if it has an event, as at least one must."""
    events = rows.targets[:, EVENT]
    events = events if rows.weights is None else events * rows.weights
    if not namespace_of(events).any(events > 0.0):
        raise ValueError(
            f"Training and validation each need an event, and all {rows.n_rows:,} rows "
            "of one are censored or have no weight. Check y, and validation_fraction."
        )
    return events


class _RiskSets(NamedTuple):
    order: Array  # The rows by falling time, so that a risk set is a prefix.
    events: Array  # The rows that have an event, by rising time.
    ends: Array  # For each of those, the last place in `order` that is at risk.
    passed: Array  # For each row, the number of events up to its time.


class Cox(Objective):
    name = "partial likelihood"
    longest_step = 4.0

    def prepare(self, kernels: Kernels, rows: Rows) -> Rows:
        xp, times = kernels.xp, rows.targets[:, TIME]
        rising = xp.argsort(times, stable=True)
        events = rising[xp.take(weighted_events(rows), rising) > 0.0]
        event_times = xp.take(times, events)
        ends = rows.n_rows - 1 - xp.searchsorted(xp.take(times, rising), event_times)
        passed = xp.searchsorted(event_times, times, side="right")
        arrays = map(kernels.asarray, (xp.flip(rising), events, ends, passed))
        return replace(rows, side={"risk_sets": _RiskSets(*arrays)})

    def start(self, kernels: Kernels, rows: Rows) -> Array:
        return np.zeros(1)

    def _at_risk(self, kernels: Kernels, rows: Rows, raw: Array) -> tuple[Array, Array]:
        """Give the rows' weighted hazard ratios, and their sums by falling time."""
        ratios, at_risk = kernels.empty(rows.n_rows), kernels.empty(rows.n_rows)
        arrays = (kernels.xp.reshape(raw, (-1,)), rows.weights_or_empty(kernels))
        kernels.each(_store_ratio, rows.n_rows, *arrays, ratios)
        kernels.each(
            _gather, rows.n_rows, rows.side["risk_sets"].order, ratios, at_risk
        )
        _accumulate(kernels, at_risk)
        return ratios, at_risk

    def _hazards(self, kernels: Kernels, rows: Rows, at_risk: Array) -> Array:
        """Give the cumulative baseline hazard after each event."""
        _, events, ends, _ = rows.side["risk_sets"]
        hazards = kernels.empty(events.shape[0])
        arrays = (events, ends, rows.weights_or_empty(kernels), at_risk, hazards)
        kernels.each(_store_jump, events.shape[0], *arrays)
        _accumulate(kernels, hazards)
        return hazards

    def derivatives(
        self, kernels: Kernels, rows: Rows, raw: Array, statistics: Array
    ) -> None:
        """The hessian holds the baseline fixed, which bounds it for any set of rows."""
        ratios, at_risk = self._at_risk(kernels, rows, raw)
        given = (rows.side["risk_sets"].passed, rows.weights_or_empty(kernels))
        found = (ratios, self._hazards(kernels, rows, at_risk))
        pairs = kernels.xp.reshape(statistics, (-1,))
        kernels.each(
            _store_derivatives, rows.n_rows, rows.targets, *given, *found, pairs
        )

    def losses(self, kernels: Kernels, rows: Rows, raw: Array) -> Array:
        _, events, ends, _ = rows.side["risk_sets"]
        losses, at_risk = (
            kernels.zeros(rows.n_rows),
            self._at_risk(kernels, rows, raw)[1],
        )
        arrays = (events, ends, kernels.xp.reshape(raw, (-1,)), at_risk, losses)
        kernels.each(_store_loss, events.shape[0], *arrays)
        return losses

    def baseline_hazard(
        self, kernels: Kernels, rows: Rows, raw: Array
    ) -> tuple[Array, Array]:
        """Give the distinct event times, and Breslow's cumulative hazard at each."""
        at_risk = self._at_risk(kernels, rows, raw)[1]
        # Rounding where two blocks meet could otherwise let it dip.
        hazards = np.maximum.accumulate(to_host(self._hazards(kernels, rows, at_risk)))
        events = rows.side["risk_sets"].events
        times = to_host(kernels.xp.take(rows.targets[:, TIME], events))
        is_last = np.append(times[1:] > times[:-1], True)
        return times[is_last], hazards[is_last]


def _store_survival(
    row: Value, column: Value, raw: Value, hazards: Value, curves: Value
) -> None:
    curves[row, column] = exp(-hazards[column] * _hazard_ratio(raw[row, 0]))


def proportional_curves(kernels: Kernels, raw: Array, hazards: Array) -> Array:
    """Give the survival of (rows, 1) risks at each cumulative baseline hazard."""
    curves = kernels.empty((raw.shape[0], hazards.shape[0]))
    kernels.each(_store_survival, curves.shape, raw, hazards, curves)
    return curves
