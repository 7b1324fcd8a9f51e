"""What a run writes in `output_dir`, and resuming from it."""
