"""Device arrays, and which of their bytes nothing has written."""

import weakref

import array_api_strict
import numpy as np
from array_api_strict._array_object import Array

# Like a GPU's, this device's arrays refuse np.asarray and mixing with host arrays.
DEVICE = array_api_strict.Device("device1")
POISON = 0xAB  # Also in engine.cpp.

# For each allocation made by `empty`, by its id: a flag for each byte.
_written = {}


def is_on_device(value):
    return isinstance(value, Array) and value.device == DEVICE


def on_device(data):
    return Array._new(data, device=DEVICE)


def allocation_of(data):
    """Give the NumPy array that owns a view's memory."""
    while isinstance(data.base, np.ndarray):
        data = data.base
    return data


def address_of(data):
    return data.__array_interface__["data"][0]


def poison(data):
    """Mark a new allocation as unwritten."""
    owner = allocation_of(data)
    if owner.size:
        owner.ravel("K").view(np.uint8).fill(POISON)
        _written[id(owner)] = np.zeros(owner.nbytes, np.uint8)
        weakref.finalize(owner, _written.pop, id(owner), None)


def written_flags(data):
    """Give a writable view of the flags of an array's bytes, as an integer per item.

    Gives None if the whole allocation is written.
    """
    owner = allocation_of(data)
    flags = _written.get(id(owner))
    if flags is None or not data.size:
        return None
    if flags.all():
        del _written[id(owner)]
        return None
    offset = address_of(data) - address_of(owner)
    return np.ndarray(data.shape, f"u{data.itemsize}", flags, offset, data.strides)


def mark_written(data, key):
    if (flags := written_flags(data)) is not None:
        flags[key] = int.from_bytes(b"\1" * data.itemsize)


def unwritten_items(data):
    """Give a mask of the items that nothing has written, or None if there is none."""
    if (flags := written_flags(data)) is None:
        return None
    # An item that has lost its poison was written while nothing was watching.
    poisoned = data.view(flags.dtype) == int.from_bytes([POISON] * data.itemsize)
    unwritten = poisoned & (flags != int.from_bytes(b"\1" * data.itemsize))
    return np.asarray(unwritten) if unwritten.any() else None
