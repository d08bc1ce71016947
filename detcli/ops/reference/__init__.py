"""Each op in plain PyTorch: what the kernels are tested against, and what runs without them."""
