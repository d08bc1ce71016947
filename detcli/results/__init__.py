"""Predictions as files and as pictures."""
