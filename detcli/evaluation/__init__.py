"""Scores for predictions. Only running a model imports PyTorch."""
