"""Running a stock encoder: without padding, through leaner layers, in mixed precision."""
