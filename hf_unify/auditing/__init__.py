"""Finding mislabelled training rows."""
