"""The `hf-unify` commands. Each imports torch only once it runs, so that `--help` answers at once."""
