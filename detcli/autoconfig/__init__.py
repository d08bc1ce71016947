"""From a dataset's statistics and the device to values for the settings that are `auto`.

`resolve` is the way in. Each rule's constants stand beside it, with where they came from.
"""
