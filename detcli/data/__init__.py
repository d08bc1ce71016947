"""Datasets, images and augmentation, all in NumPy."""
