"""The one grower, pruning, and the flat-array model, on the Array API."""
