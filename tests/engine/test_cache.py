"""The kernel cache is never stale, and no state of the disk stops a kernel."""

import errno
import importlib
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

from gpuforest.kernels.cpu import cache, compiler
from gpuforest.kernels.cpu.search import search_item
from gpuforest.kernels.cpu.team import driver, run_alone
from tests.engine.processes import output_of

SOURCES = {
    "tiny_numbers": """
from typing import NamedTuple
SCALE, THROUGH_MODULE, PAIR, EMITTED, UNUSED = 2, 30, (400, 0), 5000, 1
class Terms(NamedTuple):
    kept: int
    ignored: int
""",
    "tiny_helpers": """
from numba import types
from numba.extending import intrinsic
from tiny_numbers import EMITTED, SCALE
def scaled(value):
    return SCALE * value
def uncalled():
    return 1
@intrinsic
def emitted(context):
    return types.int64(), lambda context, *_: context.get_constant(types.int64, EMITTED)
""",
    "tiny_kernel": """
import tiny_numbers
from tiny_numbers import PAIR
from tiny_helpers import emitted, scaled
def body(item, worker, arguments):
    terms, out = arguments
    out[0] = scaled(terms.kept) + tiny_numbers.THROUGH_MODULE + PAIR[0] + emitted()
""",
}
ANSWER = 5432


class Project:
    """The three modules, which each run imports afresh, as a new process would."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.monkeypatch = folder, monkeypatch
        for name, source in SOURCES.items():
            (folder / f"{name}.py").write_text(source)

    def edit(self, name, old, new):
        assert SOURCES[name].count(old) == 1
        (self.folder / f"{name}.py").write_text(SOURCES[name].replace(old, new))

    def run(self):
        """Give the kernel's answer, and whether it was compiled."""
        self.monkeypatch.setattr(compiler, "kernels_by_name", {})
        compiler.source_digest.cache_clear()
        try:
            module, out = importlib.import_module("tiny_kernel"), np.zeros(1, np.int64)
            kernel = driver(module.body)
            run_alone(kernel, 1, (module.tiny_numbers.Terms(1, 7), out))
        finally:
            for name in SOURCES:
                del sys.modules[name]
        return out[0], bool(kernel.stats.cache_misses)


@pytest.fixture
def folders(tmp_path, monkeypatch):
    places = [tmp_path / "package", tmp_path / "user"]
    monkeypatch.setattr(cache, "folders", lambda: places)
    return places


@pytest.fixture
def project(tmp_path, monkeypatch, folders):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    return Project(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("module", "old", "new", "answer"),
    [
        ("tiny_numbers", "= 2,", "= 3,", 5433),
        ("tiny_numbers", "30", "60", 5462),
        ("tiny_numbers", "400", "700", 5732),
        ("tiny_numbers", "5000", "8000", 8432),
        ("tiny_numbers", "kept: int\n    ignored", "ignored: int\n    kept", 5444),
        ("tiny_helpers", "SCALE * value", "SCALE - value", 5431),
        ("tiny_helpers", "int64, EMITTED", "int64, -EMITTED", -4568),
    ],
)
def test_an_edit_that_a_kernel_reaches_compiles_it(project, module, old, new, answer):
    assert project.run() == (ANSWER, True)
    project.edit(module, old, new)
    assert project.run() == (answer, True)


def test_other_edits_do_not(project):
    assert project.run() == (ANSWER, True)
    project.edit("tiny_numbers", "5000, 1", "5000, 2")
    project.edit(
        "tiny_kernel", "def body", "def other():\n    pass\n# Moved.\ndef body"
    )
    assert project.run() == (ANSWER, False)


def flip_a_bit(content):
    return content[:2000] + bytes([content[2000] ^ 1]) + content[2001:]


@pytest.mark.parametrize(
    "damage", [lambda content: b"", lambda content: content[:-100], flip_a_bit]
)
def test_a_damaged_file_is_replaced(project, folders, damage):
    project.run()
    (file,) = folders[0].iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert project.run() == (ANSWER, True)
    assert project.run() == (ANSWER, False)


def test_a_full_disk_leaves_the_kernel_uncached(project, folders, monkeypatch):
    write = Path.write_bytes

    def write_a_part(path, content):
        write(path, content[:100])
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", write_a_part)
    assert project.run() == (ANSWER, True)
    assert [file for folder in folders for file in folder.iterdir()] == []


def test_the_users_folder_serves_where_the_packages_cannot(project, folders):
    folders[0].touch()  # Permissions would not bind root.
    assert project.run() == (ANSWER, True)
    assert project.run() == (ANSWER, False)
    assert len(list(folders[1].iterdir())) == 1


def test_numbas_variable_moves_the_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert cache.folders() == [tmp_path / "gpuforest"]


def copy_item(item, worker, arguments):
    source, target = arguments
    target[item] = source[item]


def test_read_only_and_unaligned_arrays_share_one_compilation(folders, monkeypatch):
    monkeypatch.setattr(compiler, "kernels_by_name", {})
    kernel, values = driver(copy_item), np.arange(5.0)
    read_only = np.frombuffer(values.tobytes())
    unaligned = np.frombuffer(bytearray(b"." + values.tobytes()), offset=1)
    for source in [read_only, values, unaligned] * 2:
        target = np.zeros(5)
        run_alone(kernel, 5, (source, target))
        assert target.tolist() == values.tolist()
    assert kernel.stats.cache_misses.total() == 1


def test_each_process_gives_a_kernel_the_same_name():
    code = """
        from gpuforest.kernels.cpu import search, team
        print(team.driver(search.search_item).__qualname__)
    """
    assert output_of(code) == driver(search_item).__qualname__
