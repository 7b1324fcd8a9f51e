"""From the tasks' rows to a batch."""
