"""The vector code gives the same bits on a plain processor, and compiles for Arm."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import gpuforest

SCRIPT = """
import pickle, sys
from llvmlite import binding
from gpuforest.kernels.cpu.compiler import kernels_by_name
from tests.engine.test_processors import predictions

results = predictions()
binding.initialize_all_targets()
binding.initialize_all_asmprinters()
arm = binding.Target.from_triple("aarch64-linux-gnu").create_target_machine(opt=0)
for kernel in kernels_by_name.values():
    for code in kernel.inspect_llvm().values():
        # The one instruction that is emitted only for x86.
        code = code.replace("llvm.x86.sse2.pause", "pause")
        assert arm.emit_object(binding.parse_assembly(code))
sys.stdout.buffer.write(pickle.dumps(results))
"""


def predictions():
    random = np.random.default_rng(0)
    X = np.column_stack([random.normal(size=(900, 3)), random.integers(40, size=900)])
    y = (X[:, 0] > 0) + (X[:, 3] % 3 == 0) * 2
    X[::7, 1] = np.nan
    options = {"categorical_features": [3], "random_state": 0, "device": "cpu"}
    models = [
        gpuforest.RandomForestClassifier(3, **options),
        gpuforest.HistGradientBoostingClassifier(max_iter=3, **options),
    ]
    return [model.fit(X, y).predict_proba(X) for model in models]


def test_a_processor_with_no_extensions_gives_the_same_model(tmp_path):
    variables = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=Path(__file__).parents[2],
        env=os.environ | variables,
        capture_output=True,
    )
    assert run.returncode == 0, run.stderr.decode()
    assert run.stderr.count(b"is compiling its CPU kernels") == 1
    assert_array_equal(pickle.loads(run.stdout), predictions())
