"""Kernels compile well for real GPUs.

The fixture `every_launch` checks all that any test runs. Only huge arrays get kernels
with 64-bit offsets, so those are checked here.
"""

import pytest

from tests.emulator.specialisations import faults_of, sources_of
from tests.engine.cases import GROWTHS

pytestmark = pytest.mark.usefixtures("needs_emulator")


@pytest.mark.parametrize("is_narrow", [True, False], ids=["32-bit", "64-bit"])
def test_no_spill_no_compare_and_swap_and_no_fused_arithmetic(gpu, is_narrow):
    gpu.set_shared_bytes(227 << 10)
    for case in GROWTHS.values():
        data = case.data(rows=100, features=28)
        case.fit(data, gpu.upload).predict(gpu.upload(data.unseen))
    sources = sources_of(gpu.runtime.launched, is_narrow)
    assert any("__shared__" in source.code for source in sources)
    assert faults_of(sources) == []
