"""Any form of file, as Arrow tables."""
