"""What it means for two fits to give one model."""

from numpy.testing import assert_array_equal

from gpuforest.arrays import to_host

METHODS = ("predict", "predict_proba", "decision_function", "apply")
ATTRIBUTES = ("oob_prediction_", "oob_decision_function_", "oob_score_", "oob_curve_")
ATTRIBUTES += ("estimator_weights_", "estimator_errors_", "feature_importances_")
ATTRIBUTES += ("train_score_", "validation_score_", "oob_scores_", "oob_improvement_")


def assert_same_trees(actual, expected):
    """Compare two estimators' bins, splits, counts and values, bit for bit."""
    models = actual._fitted.model, expected._fitted.model
    for name in ("sources", "starts", "edges"):
        fields = (getattr(model.binning, name) for model in models)
        assert_array_equal(*fields, name, strict=True)
    assert_array_equal(*(model.baseline for model in models), "baseline", strict=True)
    for name in models[0].trees._fields:
        fields = (getattr(model.trees, name) for model in models)
        assert_array_equal(*fields, name, strict=True)


def assert_same_predictions(actual, expected, X, move=lambda array: array):
    """`actual` predicts from `move(X)`, which decides where it runs."""
    for name in METHODS:
        if hasattr(expected, name):
            got, wanted = (
                getattr(model, name)(rows)
                for model, rows in ((actual, move(X)), (expected, X))
            )
            if not isinstance(wanted, list):
                got, wanted = [got], [wanted]
            for part, wanted_part in zip(got, wanted, strict=True):
                assert_array_equal(to_host(part), wanted_part, name, strict=True)


def assert_same_model(actual, expected, X, move=lambda array: array):
    assert_same_trees(actual, expected)
    assert_same_predictions(actual, expected, X, move)
    for name in ATTRIBUTES:
        if hasattr(expected, name):
            assert_array_equal(getattr(actual, name), getattr(expected, name), name)
