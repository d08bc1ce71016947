"""The config: one file per section, and the loader."""
