"""Fit one forest with each device and kernel set, and compare the predictions."""

import time

import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_friedman1

import gpuforest

X, y = make_friedman1(2000, noise=1.0, random_state=0)
forest = gpuforest.RandomForestRegressor(10, max_depth=6, random_state=0)

devices = ["cpu"]
try:
    devices.append(clone(forest).set_params(device="cuda").fit(X, y).device_)
except RuntimeError as reason:
    print(f"Only the CPU runs. {reason}")

first = None
for device in devices:
    for kernels in ("native", "array_api"):
        model = clone(forest).set_params(device=device, kernels=kernels)
        model.fit(X, y)  # The first fit may compile.
        start = time.perf_counter()
        model.fit(X, y)
        seconds = time.perf_counter() - start
        predictions = model.predict(X)
        first = predictions if first is None else first
        is_same = np.array_equal(predictions, first)
        print(f"{device:<8}{kernels:<11}{seconds:7.3f} s   identical: {is_same}")
