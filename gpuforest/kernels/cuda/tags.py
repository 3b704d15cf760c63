"""A classification row's label and weight in 32 bits, which travel beside its number.

Reading them in order spares two scattered reads. A bootstrap's weight is a count times
a power of two, and so fits. Any that does not is tagged as zero, and read from afar.
"""

import numpy as np

from gpuforest.formulas.primitives import Value, integer
from gpuforest.kernels.cuda.intrinsics import leading_zeros

_DIGIT_BITS = 12
_LABEL_SHIFT = _DIGIT_BITS + 6


def make_tag(label: Value, weight: Value) -> Value:
    shift = max(64 - _DIGIT_BITS - leading_zeros(weight), 0)
    digits = weight >> shift
    digits = digits if digits << shift == weight else 0
    return np.uint32((integer(label) << _LABEL_SHIFT) | (shift << _DIGIT_BITS) | digits)


def tagged_label(tag: Value) -> Value:
    return integer(tag) >> _LABEL_SHIFT


def tagged_weight(tag: Value) -> Value:
    return (integer(tag) & ((1 << _DIGIT_BITS) - 1)) << ((tag >> _DIGIT_BITS) & 63)
