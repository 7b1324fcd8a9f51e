"""What the default recipe adds to plain fine-tuning."""
