"""Trees, forests and boosting with one model on CPU and GPU."""
