"""Models, and the way from text to answers.

This folder travels with a checkpoint as remote code. So it stays flat, and imports only torch, transformers, numpy
and, as `from .module import name`, itself.
"""
