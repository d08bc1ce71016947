"""Help with labelling, from models."""
