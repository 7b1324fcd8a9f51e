"""The sentence kinds: from label cells to a kind, labels and targets, and their scores."""
