"""The data types that all layers share: objects, their masks, and ragged arrays."""
