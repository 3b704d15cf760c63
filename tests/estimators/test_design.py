"""What keeps the estimators easy to read, and their pickles easy to keep."""

import pickle
import pickletools

from gpuforest import estimators
from tests.estimators.common import every, make, table


def test_at_most_six_of_our_classes_stand_behind_an_estimator():
    for name in estimators.__all__:
        bases = getattr(estimators, name).__mro__[1:]
        assert sum(base.__module__.startswith("gpuforest") for base in bases) <= 6, name


def test_every_parameter_is_explained():
    for name in estimators.__all__:
        kind = getattr(estimators, name)
        for parameter in kind().get_params():
            entry = kind.__doc__.split(f"\n{parameter} : default=")[1]
            assert len(entry.splitlines()[1].split()) > 3, (name, parameter)


@every()
def test_a_pickle_names_public_paths_alone(name):
    stored = pickle.dumps(make(name, 2).fit(*table(name, rows=40)))
    words = {word for _, word, _ in pickletools.genops(stored) if isinstance(word, str)}
    assert {word for word in words if word.startswith("gpuforest")} == {"gpuforest"}
