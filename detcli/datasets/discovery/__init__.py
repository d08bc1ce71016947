"""From a path to a dataset's files, and to its format."""
