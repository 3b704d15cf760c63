"""A user's loss must give the model of the built-in loss that it spells out."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from gpuforest import CustomLoss
from gpuforest.arrays import to_host
from tests.estimators.common import every, make, output, weighted_table


class Squared(CustomLoss):
    def value(self, xp, y, raw):
        return 0.5 * (raw - y) ** 2

    def gradient(self, xp, y, raw):
        return raw - y


class Poisson(CustomLoss):
    link = "log"

    def value(self, xp, y, raw):
        return xp.exp(raw) - y * raw

    def gradient(self, xp, y, raw):
        return xp.exp(raw) - y

    def hessian(self, xp, y, raw):
        return xp.exp(raw)


class Logistic(CustomLoss):
    def value(self, xp, y, raw):
        return xp.log1p(xp.exp(raw)) - y * raw

    def gradient(self, xp, y, raw):
        return 1 / (1 + xp.exp(-raw)) - y

    def hessian(self, xp, y, raw):
        return 0.25 / xp.cosh(raw / 2) ** 2


class Softmax(CustomLoss):
    def parts(self, xp, y, raw):
        classes = xp.arange(raw.shape[1], dtype=y.dtype, device=y.device)
        shares = xp.exp(raw) / xp.sum(xp.exp(raw), axis=1, keepdims=True)
        return shares, xp.astype(y[:, None] == classes, y.dtype)

    def value(self, xp, y, raw):
        shares, truth = self.parts(xp, y, raw)
        return -xp.sum(truth * xp.log(shares), axis=1)

    def gradient(self, xp, y, raw):
        return xp.subtract(*self.parts(xp, y, raw))

    def hessian(self, xp, y, raw):
        shares = self.parts(xp, y, raw)[0]
        return shares * (1 - shares)


@pytest.mark.parametrize(
    ("name", "classes", "custom", "builtin"),
    [
        ("HistGradientBoostingRegressor", 0, Poisson, "poisson"),
        *(
            (f"{kind}GradientBoosting{task}", *others)
            for kind in ("", "Hist")
            for task, *others in (
                ("Regressor", 0, Squared, "squared_error"),
                ("Classifier", 2, Logistic, "log_loss"),
                ("Classifier", 3, Softmax, "log_loss"),
            )
        ),
    ],
)
@pytest.mark.parametrize("kernels", ["native", "array_api"])
def test_a_custom_loss_equals_the_built_in_one(name, classes, custom, builtin, kernels):
    X, y, weights = weighted_table(name, classes=classes)
    y = y if classes else np.exp(y / 3)
    settings = {"trees": 3, "subsample": 0.8, "min_samples_leaf": 25, "max_depth": 2}
    expected = output(make(name, loss=builtin, **settings).fit(X, y, weights), X)
    model = make(name, loss=custom(), kernels=kernels, **settings).fit(X, y, weights)
    assert_allclose(output(model, X), expected, atol=1e-7)
    assert_array_equal(output(pickle.loads(pickle.dumps(model)), X), output(model, X))


def test_a_custom_loss_runs_on_the_gpu(gpu):
    class Watched(Squared):
        def gradient(self, xp, y, raw):
            places.add(gpu.holds(y) and gpu.holds(raw))
            return raw - y

    name, places = "HistGradientBoostingRegressor", set()
    X, y, _ = weighted_table(name, rows=60)
    model = make(name, 2, loss=Watched(), max_depth=2, device="cuda").fit(X, y)
    expected = make(name, 2, loss=Squared(), max_depth=2).fit(X, y).predict(X)
    assert places == {True}
    assert_array_equal(to_host(model.predict(X)), expected)


def test_boosting_starts_from_the_losss_best_constant():
    class Lopsided(CustomLoss):
        def hessian(self, xp, y, raw):
            return xp.where(y > raw, 9.0, xp.ones_like(raw))

        def gradient(self, xp, y, raw):
            return self.hessian(xp, y, raw) * (raw - y)

        def value(self, xp, y, raw):
            return self.gradient(xp, y, raw) * (raw - y) / 2

    model = make("HistGradientBoostingRegressor", 1, loss=Lopsided())
    assert model.fit([[0], [0]], [0, 10]).predict([[0]]) == pytest.approx([9.0])


@every("GradientBoostingRegressor")
@pytest.mark.parametrize(
    ("method", "result", "message"),
    [
        ("gradient", lambda raw: raw[:, None], "gradient must give shape"),
        ("gradient", lambda raw: raw * np.nan, "gradient gave NaN"),
        ("hessian", lambda raw: raw * 0 - 1, "hessian gave a negative"),
        ("value", lambda raw: 0.0, "value must give shape"),
    ],
)
def test_a_faulty_loss_is_named(name, method, result, message):
    loss = type("Mine", (Squared,), {method: lambda self, xp, y, raw: result(raw)})
    with pytest.raises(ValueError, match=f"Mine.{message}"):
        make(name, loss=loss()).fit(*weighted_table(name))


@every("GradientBoostingRegressor")
def test_validation_rows_are_only_ever_scored(name):
    seen = {"start": [], "gradient": [], "value": []}

    class Spy(Squared):
        def start(self, xp, y, weights, row):
            seen["start"].append(frozenset(row.tolist()))

        def gradient(self, xp, y, raw, row):
            assert_array_equal(y, targets[row])
            seen["gradient"].append(frozenset(row.tolist()))
            return raw - y

        def value(self, xp, y, raw, row):
            seen["value"].append(frozenset(row.tolist()))
            return super().value(xp, y, raw)

    X, targets, _ = weighted_table(name)
    settings = {"early_stopping": True} if name.startswith("Hist") else {}
    model = make(name, loss=Spy(), n_iter_no_change=9, **settings)
    model.fit(X, targets, side_data={"row": np.arange(240)})
    (training,) = {*seen["start"], *seen["gradient"]}
    assert len(training) == 216
    assert set(seen["value"]) == {training, frozenset(range(240)) - training}


class Scaled(Squared):
    """Squared error, with weights that come as side data."""

    def hessian(self, xp, y, raw, cost):
        return cost

    def gradient(self, xp, y, raw, cost):
        return cost * (raw - y)

    def value(self, xp, y, raw, cost):
        return cost * super().value(xp, y, raw)


@pytest.mark.parametrize("place", ["cpu", "array_api", "cuda"])
def test_side_data_can_stand_for_weights(place, request):
    if place == "cuda":
        request.getfixturevalue("gpu")
    where = {"kernels": place} if place == "array_api" else {"device": place}
    name = "HistGradientBoostingRegressor"
    X, y, cost = weighted_table(name, rows=90)
    expected = make(name, 2, max_depth=2).fit(X, y, cost)
    held = {"X_val": X[:30], "y_val": y[:30], "side_data_val": {"cost": cost[:30]}}
    model = make(name, 2, max_depth=2, loss=Scaled(), **where)
    model.fit(X, y, side_data={"cost": list(cost)}, **held)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-9)
    errors = (y - expected.predict(X))[:30]
    assert -model.validation_score_[2] == pytest.approx(cost[:30] @ errors**2 / 60)


@pytest.mark.parametrize(
    ("loss", "arguments", "message"),
    [
        (Scaled(), {"side_data": {"cost": [1.0]}}, r"side_data\['cost'\].*4 rows"),
        (Scaled(), {"side_data": {"cost": list("abcd")}}, "must hold numbers"),
        ("huber", {"side_data": {"cost": [1] * 4}}, "is for a CustomLoss"),
        (
            Scaled(),
            {"side_data": {"cost": [1] * 4}, "X_val": [[0]], "y_val": [1]},
            "needs the same side_data",
        ),
    ],
)
def test_bad_side_data_is_named(loss, arguments, message):
    model = make("HistGradientBoostingRegressor", loss=loss)
    with pytest.raises(ValueError, match=message):
        model.fit([[0]] * 4, [1, 2, 3, 4], **arguments)


def test_a_loss_may_give_its_own_start():
    def starting(kind, start):
        return type("Mine", (kind,), {"start": lambda self, xp, y, weights: start})()

    X, y = np.zeros((6, 1)), np.arange(6) % 3
    model = make("HistGradientBoostingRegressor", 1, loss=starting(Squared, 11))
    assert_allclose(model.fit(X, y).predict(X), 11 - 0.1 * 10)
    model = make("GradientBoostingClassifier", 1, learning_rate=0.0)
    model.set_params(loss=starting(Softmax, [1, 2, 4])).fit(X, y)
    assert_array_equal(model.decision_function(X[:1]), [[1, 2, 4]])
    for start in ([1, 2], np.nan):
        with pytest.raises(ValueError, match=r"Mine\.start must give"):
            model.set_params(loss=starting(Softmax, start)).fit(X, y)
