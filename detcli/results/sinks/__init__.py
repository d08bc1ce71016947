"""What `predict` writes. Each sink takes a frame at a time, so a kill loses little."""
