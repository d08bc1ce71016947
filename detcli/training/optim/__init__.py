"""Optimisers, their schedule, and the average of the weights."""
