"""Files in and out: atomic writes, text, paths and the cache."""
