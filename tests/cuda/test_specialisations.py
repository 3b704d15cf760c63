"""Every kernel that fits and predictions launch compiles well for real GPUs."""

import pytest

from tests.cuda.specialisations import faults_of, launched_sources
from tests.engine.cases import CASES

pytestmark = pytest.mark.usefixtures("needs_emulator")


@pytest.fixture
def launched(gpu):
    for name, case in CASES.items():
        gpu.set_shared_bytes((227 if "wide" in name else 48) << 10)
        data = case.data()
        case.fit(data, gpu.upload).predict(gpu.upload(data.unseen))


@pytest.mark.usefixtures("launched")
def test_no_spill_no_compare_and_swap_and_no_fused_arithmetic():
    sources = launched_sources()
    assert any("__shared__" in source.code for source in sources)
    assert faults_of(sources) == []
