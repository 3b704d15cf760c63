"""Gradient boosting: its rows, its objectives, one round, and the one loop."""
