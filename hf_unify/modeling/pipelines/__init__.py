"""transformers' pipelines, around our models."""
