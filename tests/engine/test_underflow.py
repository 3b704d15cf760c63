"""Gradients so small that their squares are zero."""

import numpy as np

import gpuforest


class Faint(gpuforest.CustomLoss):
    def value(self, xp, y, raw):
        return 0.5e-200 * (raw - y) ** 2

    def gradient(self, xp, y, raw):
        return 1e-200 * (raw - y)

    def start(self, xp, y, weights):
        return 0.0


def test_leaf_wise_growth_ends_on_vanishing_gradients():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = np.sign(X[:, 0])
    model = gpuforest.HistGradientBoostingRegressor(loss=Faint(), max_iter=2)
    assert (np.sign(model.fit(X, y).predict(X)) == y).all()
