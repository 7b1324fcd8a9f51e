"""Multiple-choice tasks: each row's candidates, which of them is right, and their scores."""
