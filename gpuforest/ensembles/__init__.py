"""Bagging, AdaBoost and gradient boosting, on the Array API."""
