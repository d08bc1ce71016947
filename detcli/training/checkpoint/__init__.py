"""Where a run starts from: initial weights, or its own saved state."""
