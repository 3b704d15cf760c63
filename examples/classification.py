"""Classify tumours with each family, on the breast cancer data in scikit-learn."""

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import gpuforest

data = load_breast_cancer(as_frame=True)
X, X_test, y, y_test = train_test_split(
    data.data, data.target_names[data.target], stratify=data.target, random_state=0
)

tree = gpuforest.DecisionTreeClassifier(max_depth=2)
forest = gpuforest.RandomForestClassifier(oob_score=True, voting="hard")
for model in [
    tree,
    gpuforest.BaggingClassifier(n_estimators=100),
    forest,
    gpuforest.ExtraTreesClassifier(),
    gpuforest.AdaBoostClassifier(),
    gpuforest.GradientBoostingClassifier(),
    gpuforest.HistGradientBoostingClassifier(),
]:
    model.set_params(random_state=0).fit(X, y)
    print(f"{type(model).__name__:<32}test accuracy {model.score(X_test, y_test):.3f}")

print(f"\nThe forest's out-of-bag accuracy, with no test set: {forest.oob_score_:.3f}")
print(f"\nThe single tree:\n{gpuforest.export_text(tree)}")
