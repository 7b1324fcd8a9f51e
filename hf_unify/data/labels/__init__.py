"""From label cells to a task's kind, labels and targets."""
