"""Model files and files of weights."""
