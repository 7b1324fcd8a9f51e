"""What a user brings to steer a run: losses, and a search for hyperparameters."""
