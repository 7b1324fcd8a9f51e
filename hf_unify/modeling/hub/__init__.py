"""Saving and pushing a whole checkpoint, with its code and its card."""
