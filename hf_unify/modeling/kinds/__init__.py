"""The task kinds. Each owns its way from texts to tokens, its head and loss, and its way from logits to records."""
