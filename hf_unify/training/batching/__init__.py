"""From the tasks' rows to a batch and its loss."""
