"""Jobs and their events in Redis: the only code that uses it."""
