"""Change how the stand-in's cards behave, inside a `with` block."""

import contextlib
import ctypes

from tests.standin.installation import driver, loading_seconds


@contextlib.contextmanager
def _setting(kind, name, value):
    variable = kind.in_dll(driver(), f"standin_{name}")
    before = bytes(variable)
    variable.value = value
    try:
        yield
    finally:
        ctypes.memmove(ctypes.byref(variable), before, len(before))


@contextlib.contextmanager
def skipping_kernels(keep=(), memory=False):
    """Check and count launches, but run only kernels that match a pattern in `keep`.

    With `memory`, memsets and copies between device arrays are skipped too, which
    leaves only the host's time.
    """
    pattern = f"@({'|'.join(keep)})" if keep else ""
    with (
        _setting(ctypes.c_char_p, "kept_kernels", pattern.encode()),
        _setting(ctypes.c_int, "skips_memory", memory),
    ):
        yield


@contextlib.contextmanager
def card_memory(size, card=0):
    """Give a card this many bytes in all. It has 8 GiB otherwise."""
    before = driver().standin_capacity(card)
    driver().standin_set_capacity(card, size)
    try:
        yield
    finally:
        driver().standin_set_capacity(card, before)


def live_bytes(card=0):
    """Give the bytes that the driver has handed out, to a pool or otherwise."""
    return driver().standin_allocated(card)


def own_seconds():
    """Give the time spent so far on turning PTX into host code."""
    return sum(loading_seconds)
