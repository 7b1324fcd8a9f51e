"""A model's outputs as scores, with their intervals and the rows that they may come from."""
