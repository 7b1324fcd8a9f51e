"""Writing a model for other runtimes and other software."""
