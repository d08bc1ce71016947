"""Training: one plain loop, and what it stands on."""
