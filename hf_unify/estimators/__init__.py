"""scikit-learn estimators over the trainer."""
