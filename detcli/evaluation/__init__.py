"""Metrics, error analysis and the report. Only running a model imports PyTorch."""
