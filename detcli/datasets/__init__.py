"""Finding, reading, repairing and writing labelled images. `reader` is the way in."""
