"""What training and scoring need of a kind, beyond what a checkpoint carries: a folder for each family of kinds."""
