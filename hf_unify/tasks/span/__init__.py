"""Span tasks: SQuAD-like files, and their scores."""
