"""From users' files to examples: readers, column and label resolution, the data report and prediction files."""
