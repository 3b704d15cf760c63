"""Tune a booster with Optuna, which a callback lets end poor trials early."""

import optuna
from sklearn.callback import FitCallback
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

import gpuforest

X, X_val, y, y_val = train_test_split(
    *make_classification(10_000, n_informative=12, flip_y=0.1, random_state=0),
    random_state=0,
)


class Pruning(FitCallback):
    """Report the validation loss, which the fit has computed anyway."""

    def __init__(self, trial):
        self.trial = trial

    def setup(self, estimator, context): ...

    def teardown(self, estimator, context): ...

    def on_fit_task_begin(self, estimator, context): ...

    def on_fit_task_end(self, estimator, context):
        if context.task_name == "round" and context.task_id % 10 == 9:
            self.trial.report(context.scores["validation loss"], context.task_id)
            if self.trial.should_prune():
                raise optuna.TrialPruned


def validation_loss(trial):
    model = gpuforest.HistGradientBoostingClassifier(
        learning_rate=trial.suggest_float("learning_rate", 0.02, 0.5, log=True),
        max_leaf_nodes=trial.suggest_int("max_leaf_nodes", 4, 64, log=True),
        l2_regularization=trial.suggest_float("l2_regularization", 0.1, 30, log=True),
        max_iter=150,
        random_state=0,
    )
    model.set_callbacks(Pruning(trial)).fit(X, y, X_val=X_val, y_val=y_val)
    return -model.validation_score_[model.best_iteration_]


optuna.logging.set_verbosity(optuna.logging.WARNING)
study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0))
study.optimize(validation_loss, n_trials=15)
pruned = study.get_trials(states=[optuna.trial.TrialState.PRUNED])
print(f"Pruned {len(pruned)} of {len(study.trials)} trials.")
print(f"Best log loss {study.best_value:.4f}, with {study.best_params}")
