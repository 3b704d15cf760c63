"""Extend a schema with what a warm start's rows hold."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpuforest.arrays import Array, to_host
from gpuforest.data.columns import Coded
from gpuforest.data.features import CATEGORICAL, ORDERED, Feature
from gpuforest.data.learning import chosen_columns, learn_column, learn_matrix
from gpuforest.data.levels import Level, merged_order
from gpuforest.data.limits import MAX_LEVELS, check_limit
from gpuforest.data.schema import Schema
from gpuforest.data.table import Table
from gpuforest.formulas.layout import BINS


def extend_table(
    schema: Schema,
    X: Any,
    owner: str,
    categorical_features: Any,
    active: Array | None,
    split_features: Array,
) -> tuple[Schema, Table]:
    """Give a schema that also knows X's `active` rows, and X encoded by it.

    Features with levels keep them all, perhaps under other codes. Any other is learned
    afresh, unless it is among the `split_features` that earlier trees read.
    """
    source = schema.open(X, owner)
    chosen = chosen_columns(categorical_features, replace(source, names=schema.names))
    features = list(schema.features)
    is_read = np.isin(np.arange(len(features)), split_features)
    with_levels = {index for index, levels in enumerate(schema.levels) if levels}
    unread = set(np.flatnonzero(~is_read).tolist()) - with_levels
    if source.is_matrix:
        found = learn_matrix(source, with_levels | (unread & (chosen or set())), active)
        for index in with_levels:
            features[index] = _extended(features[index], found[index])
        for index in unread:
            features[index] = found.get(index, Feature(""))
        schema = Schema.of(schema.names, features)
        return schema, schema.matrix_table(source)
    active = None if active is None else to_host(active)
    columns = source.columns()
    for index in sorted(with_levels | unread):
        column, known = columns[index], features[index]
        wanted = None if chosen is None else index in chosen
        if index in with_levels:
            has_order = isinstance(column, Coded) and column.order is not None
            wanted = None if has_order and known.kind == ORDERED else True
        if wanted and not isinstance(column, Coded):
            columns[index] = column = column.coded()
        feature = learn_column(column, known.subject, wanted, active)
        features[index] = _extended(known, feature) if known.levels else feature
    schema = Schema.of(schema.names, features)
    return schema, schema.column_table(columns, active)


def _extended(known: Feature, found: Feature) -> Feature:
    levels = _as_known(known, found)
    is_new = any(level not in known.index.exact for level in levels)
    if found.kind == ORDERED:
        merged = merged_order(known.levels, levels)
    elif is_new or (known.kind == CATEGORICAL and len(known.levels) >= BINS):
        # By the new rows' counts, since only the most frequent levels are told apart.
        merged = list(dict.fromkeys([*levels, *known.levels]))
    else:
        return known
    check_limit(len(merged), MAX_LEVELS, f"X's {known.subject}", "levels")
    return replace(found, levels=tuple(merged))


def _as_known(known: Feature, found: Feature) -> list[Level]:
    """Spell the found levels as the known ones, unless the rows tell the two apart."""
    levels = []
    for level in found.levels:
        code = known.index.find(level)
        is_respelt = code is not None and known.levels[code] not in found.index.exact
        levels.append(known.levels[code] if code is not None and is_respelt else level)
    return list(dict.fromkeys(levels))
