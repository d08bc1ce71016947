"""Models from the `transformers` library, which is an extra."""
