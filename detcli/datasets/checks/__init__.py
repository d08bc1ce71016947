"""Checks and repairs that all formats share."""
