"""Mask images: pictures in which the pixels' values mark the objects.

`layout` says which file goes with which photo, `values` decodes a file, `legend` reads the class
names, `kinds` decides what the values mean, and `reader` puts those together.
"""
