"""Getting each step's batch to the model, from workers that run beside it."""
