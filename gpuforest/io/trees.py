"""Bins and trees as stored arrays. Kernels trust every index that passes here."""

from collections.abc import Mapping

import numpy as np

from gpuforest.arrays import Array
from gpuforest.data import Schema
from gpuforest.data.edges import Binning, starts_of
from gpuforest.formulas.layout import BINS, CHILD, SET_BYTES, SPLIT
from gpuforest.formulas.routing import (
    CATEGORY_SPLIT,
    COLUMN_SHIFT,
    MAX_COLUMNS,
    NO_SPLIT,
)
from gpuforest.io.errors import refusing, require, require_array, require_indices
from gpuforest.tree.model import Model
from gpuforest.tree.recoding import Recoding
from gpuforest.tree.trees import Trees

UNUSED_EDGES = "has_unused_edges"  # An array by which a migration asks to drop them.


def model_to_arrays(model: Model) -> dict[str, Array]:
    binning, trees = model.binning, model.trees
    return {
        "sources": binning.sources,
        "edge_counts": np.diff(binning.starts).astype(np.uint8),
        "edges": binning.edges,
        "gaps": binning.all_gaps(),
        "baseline": model.baseline,
        "starts": trees.offsets,
        "children": trees.links[:, CHILD],
        "splits": trees.links[:, SPLIT],
        "sets": trees.sets,
        "counts": trees.counts,
        "weights": trees.weights,
        "impurity": trees.impurity,
        "values": trees.values,
    } | model.recoding.to_arrays()


def _binning(arrays: Mapping[str, Array], schema: Schema) -> Binning:
    sources = require_array(arrays.get("sources"), np.int32, (None,), "sources")
    require(0 < len(sources) <= MAX_COLUMNS, "the number of columns is out of range")
    require_indices(sources, schema.n_features, "the columns' features")
    counts = arrays.get("edge_counts")
    counts = require_array(counts, np.uint8, (len(sources),), "edge_counts")
    require(counts.max() <= BINS - 2, "a column has too many bins")
    starts = starts_of(counts)
    edges = require_array(arrays.get("edges"), np.float64, (int(starts[-1]),), "edges")
    falls = 1 + np.flatnonzero(edges[1:] < edges[:-1])
    require(
        (edges < np.inf).all() and np.isin(falls, starts).all(),
        "the bins' edges must rise",
    )
    gaps = require_array(arrays.get("gaps"), np.float64, edges.shape, "gaps")
    require((gaps > 0.0).all(), "an edge's gap is not positive")
    is_category = schema.level_counts[sources] > 0
    return Binning(schema.n_features, sources, is_category, starts, edges, gaps)


def _check_branches(starts: Array, children: Array) -> Array:
    """Give the nodes that split, if each run of nodes is one binary tree."""
    nodes = len(children)
    require(
        len(starts) > 1
        and (starts[0], starts[-1]) == (0, nodes)
        and (starts[:-1] < starts[1:]).all(),
        "the trees' starts must rise from 0 to the number of nodes",
    )
    require(children.min() >= 0, "a child comes before its parent")
    parents = np.flatnonzero(children != 0)
    left = parents + children[parents]
    ends = np.repeat(starts[1:], np.diff(np.searchsorted(parents, starts)))
    require((left + 1 < ends).all(), "a child is outside its tree")
    is_reached = np.zeros(nodes, bool)
    for reached in (starts[:-1], left, left + 1):
        is_reached[reached] = True
    require(
        is_reached.all() and len(starts) - 1 + 2 * len(parents) == nodes,
        "each node but a root must have one parent",
    )
    return parents


def _count_category_splits(splits: Array, parents: Array, binning: Binning) -> int:
    """Check the splits, and give the number that read a category set."""
    made = splits[parents]
    require(
        np.count_nonzero(splits != NO_SPLIT) == np.count_nonzero(made != NO_SPLIT),
        "a leaf has a split",
    )
    columns = made >> COLUMN_SHIFT
    require_indices(columns, binning.n_columns, "the splits' columns")
    by_category = columns[made & CATEGORY_SPLIT != 0]
    require(binning.is_category[by_category].all(), "a number is split by category")
    return len(by_category)


def model_from_arrays(arrays: Mapping[str, Array], schema: Schema) -> Model:
    def take(name: str, dtype: type, *shape: int | None) -> Array:
        return require_array(arrays.get(name), dtype, shape, name)

    binning = _binning(arrays, schema)
    starts, children = take("starts", np.int64, None), take("children", np.int32, None)
    nodes, parents = len(children), _check_branches(starts, children)
    splits = take("splits", np.int32, nodes)
    sets = _count_category_splits(splits, parents, binning)
    links = np.empty((nodes, 2), np.int32)
    links[:, CHILD], links[:, SPLIT] = children, splits
    trees = Trees(
        starts,
        links,
        take("sets", np.uint8, sets, SET_BYTES),
        take("counts", np.int32, nodes),
        take("weights", np.float64, nodes),
        take("impurity", np.float64, nodes),
        take("values", np.float64, nodes, None),
    )
    require(
        trees.counts.min() >= 0 and trees.weights.min() >= 0.0,
        "a node's count or weight is negative",
    )
    baseline, width = take("baseline", np.float64, None), trees.values.shape[1]
    require(
        len(baseline) > 0
        and (
            width == len(baseline)
            or (width == 1 and trees.n_trees % len(baseline) == 0)
        ),
        "the trees' values do not match the baseline",
    )
    require(
        np.isfinite(baseline).all() and np.isfinite(trees.values).all(),
        "the baseline or a node's value is not finite",
    )
    require(not np.isnan(trees.impurity).any(), "a node's impurity is NaN")
    with refusing():
        recoding = Recoding.from_arrays(arrays, schema, binning.sources)
    model = Model(binning, trees, baseline, recoding)
    return model.compacted(in_place=True) if UNUSED_EDGES in arrays else model
