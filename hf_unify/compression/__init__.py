"""Distilling a model into a smaller encoder (Hinton et al. 2015, "Distilling the Knowledge in a Neural Network")."""
