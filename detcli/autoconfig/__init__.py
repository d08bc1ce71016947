"""From a dataset's statistics and the device to a config with no `auto` left in it.

`resolve` is the way in. Each rule's constants stand beside it, with where they came from.
"""
