"""The kinds that score a whole text, or a pair."""
