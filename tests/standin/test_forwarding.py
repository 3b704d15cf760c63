"""A test's outcome on the stand-in reaches the process that asked for it."""

from tests.standin.forwarding import Child, require_standin

TESTS = """
import os, pytest
def test_passes(): pass
def test_fails(): assert 1 + 1 == 3
def test_skips(): pytest.skip("not today")
def test_crashes(): os._exit(9)
"""


def test_each_outcome(tmp_path):
    require_standin()
    (tmp_path / "test_it.py").write_text(TESTS)
    child = Child(tmp_path, ["--rootdir=.", "test_it.py"])
    try:
        names = ("fails", "skips", "crashes", "passes")
        failed, skipped, crashed, passed = (
            child.run(f"test_it.py::test_{name}") for name in names
        )
    finally:
        child.stop()
    assert (passed, skipped) == (("passed", ""), ("skipped", "not today"))
    assert failed[0] == crashed[0] == "failed"
    assert "assert 1 + 1 == 3" in failed[1]
    assert "ended with 9" in crashed[1]
