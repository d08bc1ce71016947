"""Decoding and encoding images and video."""
