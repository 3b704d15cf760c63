"""The manual's code runs, its links lead somewhere, and it names all that is public."""

import inspect
import re
from pathlib import Path

import pytest
from sklearn.base import BaseEstimator

import gpuforest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)


def text_of(page):
    return page.read_text(encoding="utf-8")


def python_blocks(page):
    """Compile each block with the page's line numbers, for tracebacks."""
    text = text_of(page)
    return [
        compile("\n" * text.count("\n", 0, block.start(2)) + block[2], page, "exec")
        for block in _BLOCK.finditer(text)
        if block[1] == "python"
    ]


def name_of(page):
    return page.name


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in text_of(page)], ids=name_of
)
def test_code_runs(page, tmp_path, monkeypatch):
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    monkeypatch.chdir(tmp_path)
    blocks, namespace = python_blocks(page), {"__name__": "__main__"}
    assert len(blocks) == text_of(page).count("```python")
    try:
        for block in blocks:
            exec(block, namespace)
    finally:
        plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_to_files(page):
    links = re.findall(r"\]\(([^)#:]+)[)#]", _BLOCK.sub("", text_of(page)))
    assert [link for link in links if not (page.parent / link).exists()] == []


def public_names():
    yield from gpuforest.__all__
    yield from gpuforest.plot.__all__
    for kind in map(gpuforest.__getattr__, set(gpuforest.__all__) - {"plot"}):
        if inspect.isclass(kind) and issubclass(kind, BaseEstimator):
            yield from kind().get_params()
            for base in kind.__mro__:
                if base.__module__.startswith("gpuforest"):
                    yield from (name for name in vars(base) if name[0] != "_")


def test_each_public_name_is_documented():
    words = {word for page in PAGES for word in re.findall(r"\w+", text_of(page))}
    # scikit-learn adds a `set_*_request` method to each class.
    names = {name for name in public_names() if not name.endswith("_request")}
    assert sorted(names - words) == []
