"""Who works on a task: one module for each kind of `Agent`."""
