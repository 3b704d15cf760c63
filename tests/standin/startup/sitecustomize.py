"""Python runs this as it starts, in every process that has this folder on its path.

The stand-in is installed only when CuPy is first imported, so that a process imports
nothing sooner than it would with a GPU.
"""

import importlib.machinery
import os
import sys


class _Loader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module):
        from tests.standin import installation

        installation.redirect_cupy()
        super().exec_module(module)
        from tests.standin import sorting

        sorting.replace_thrust()
        if not os.environ.get("STANDIN_IGNORES_POOLS"):  # It slows each allocation.
            installation.watch_pools()


class StandInFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "cupy":
            return None
        if spec := importlib.machinery.PathFinder.find_spec(name):
            spec.loader = _Loader(name, spec.origin)
        return spec


sys.meta_path.insert(0, StandInFinder)
