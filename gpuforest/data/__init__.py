"""From a user's table to arrays, and from arrays to bins."""
