"""Start processes that have the stand-in."""

import importlib.util
import os
import platform
import shutil
import sys
from pathlib import Path

_STARTUP = Path(__file__).parent / "startup"
ROOT = Path(__file__).parents[2]


def is_active():
    """Say whether CuPy gets the stand-in in this process."""
    module = sys.modules.get("sitecustomize")
    return hasattr(module, "StandInFinder")


def is_supported():
    return sys.platform == "linux" and platform.machine() == "x86_64"


def missing_tools():
    found = {tool: shutil.which(tool) for tool in ("gcc", "g++", "nm")}
    found |= {"x86-64 Linux": is_supported(), "CuPy": importlib.util.find_spec("cupy")}
    return [name for name, present in found.items() if not present]


def environment():
    """Give the variables that put Python, and its children, on the stand-in."""
    paths = [_STARTUP, os.environ.get("PYTHONPATH"), ROOT]
    return os.environ | {"PYTHONPATH": os.pathsep.join(map(str, filter(None, paths)))}
