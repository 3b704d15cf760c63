"""What a benchmark case is, and what measuring one gives."""

import math
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from bench.data import Generated, Real

OURS = "gpuforest"

# One contender's result: "value", with details such as "error" and "leaves", or else
# "failure". A "table" of further rows may go with it.
Entry = dict[str, Any]
Entries = dict[str, Entry]


@dataclass(frozen=True)
class Options:
    threads: int
    repeats: int = 5
    device: str = "cpu"  # Where the data lives: "cpu", "cuda" or "emulated".
    folder: Path | None = None  # Holds the tables that are files.
    cache: Path = Path("build/bench")


@dataclass(frozen=True)
class Model:
    """An estimator, in scikit-learn's words. Each contender translates them."""

    family: str  # The class's name, less Classifier or Regressor.
    parameters: dict[str, Any] = field(default_factory=dict)
    # By name, the classes for a task that the usual contenders cannot express.
    contenders: dict[str, Callable[..., Any]] = field(default_factory=dict, repr=False)

    @property
    def is_booster(self) -> bool:
        return self.family == "HistGradientBoosting"

    @property
    def size(self) -> int:
        """Give the number of rounds or trees."""
        defaults = {"DecisionTree": 1, "Bagging": 10, "AdaBoost": 50}
        return self.parameters.get(self._size_name, defaults.get(self.family, 100))

    @property
    def _size_name(self) -> str:
        return "max_iter" if self.is_booster else "n_estimators"

    def having(self, **parameters: Any) -> "Model":
        return replace(self, parameters=self.parameters | parameters)

    def sized(self, size: int) -> "Model":
        return self if size == self.size else self.having(**{self._size_name: size})


@dataclass(frozen=True)
class Goal:
    """Bounds on our value. "The peer" is the one with the lowest value."""

    ratio: float | None = None  # The least that peer / ours may be.
    excess: float | None = None  # The most that ours - peer may be.
    at_least: float | None = None
    at_most: float | None = None
    ahead_of: str | None = None  # One of the extras.
    mean_ratio: float | None = None  # The least geometric mean of the group's ratios.
    growth: tuple[str, float] | None = None  # A smaller case, and the most times it.


@dataclass(frozen=True)
class Case:
    group: str
    name: str
    measure: Callable[["Case", list[str], Options], Entries]
    data: Generated | Real | None = None
    model: Model | None = None
    peers: tuple[str, ...] = ()
    goal: Goal = Goal()
    extras: tuple[str, ...] = ()  # Shown beside the peers, but not the ones to beat.
    unit: str = "s"
    seeds: int = 1
    rows: int | None = None  # Of the test rows, those to predict or explain.
    needs: tuple[str, ...] = ()  # Modules, beyond the contenders' own.
    limit_seconds: float = 600.0
    is_check: bool = False  # Missing the goal is a fault, and fails the command.

    @property
    def key(self) -> str:
        return f"{self.group}/{self.name}"

    @property
    def contenders(self) -> tuple[str, ...]:
        return (OURS, *self.peers, *self.extras)

    def scaled(self, scale: float) -> "Case":
        """Multiply the rows by `scale`. Below 1, also use fewer trees and seeds."""
        if self.data is None or self.model is None or scale == 1:
            return self
        share, size = min(1.0, math.sqrt(scale)), self.model.size
        return replace(
            self,
            data=self.data.scaled(scale),
            model=self.model.sized(max(min(size, 2), round(size * share))),
            seeds=math.ceil(self.seeds * share),
            rows=self.rows and math.ceil(self.rows * scale),
        )


@contextmanager
def surviving(entry: Entry) -> Iterator[Entry]:
    """Record an exception in the entry, so that the other contenders go on."""
    try:
        yield entry
    except Exception as error:
        entry.clear()
        entry["failure"] = f"{type(error).__name__}: {error}"[:400]
        entry["traceback"] = traceback.format_exc()[-3000:]


def one_by_one(names: list[str], measure: Callable[[str], Entry]) -> Entries:
    entries: Entries = {name: {} for name in names}
    for name, entry in entries.items():
        with surviving(entry):
            entry.update(measure(name))
    return entries
