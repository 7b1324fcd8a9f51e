"""Training: arguments, set-up, sampling, the Trainer and what a run leaves behind."""
