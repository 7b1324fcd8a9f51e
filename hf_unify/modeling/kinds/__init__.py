"""The task kinds: their labels, losses, calibration and answers."""
