"""The convolution block that all the networks use, and its faster forms."""
