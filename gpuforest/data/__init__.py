"""From a user's table to arrays, and from arrays to bins."""

from gpuforest.data.extension import extend_table
from gpuforest.data.learning import learn_table
from gpuforest.data.libraries import like_input, move_like
from gpuforest.data.schema import Schema
from gpuforest.data.source import count_rows
from gpuforest.data.table import Table
from gpuforest.data.targets import (
    classes_from_state,
    classes_to_state,
    decode_labels,
    read_groups,
    read_labels,
    read_targets,
)
from gpuforest.data.weights import expand_class_weight, read_weights

__all__ = [
    "Schema",
    "Table",
    "classes_from_state",
    "classes_to_state",
    "count_rows",
    "decode_labels",
    "expand_class_weight",
    "extend_table",
    "learn_table",
    "like_input",
    "move_like",
    "read_groups",
    "read_labels",
    "read_targets",
    "read_weights",
]
