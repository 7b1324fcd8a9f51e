"""Tagging tasks: tags for words or spans of characters, and entities' scores."""
