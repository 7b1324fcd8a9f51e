"""Models, and the way from text to answers.

This package travels with a checkpoint as remote code, which `hub/bundle.py` joins into two files. So it imports only
what transformers brings and, as `from .module import name`, itself, and no two of its modules define the same name.
"""
