"""From texts and questions to tensors."""
