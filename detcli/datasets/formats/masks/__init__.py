"""Mask images: pictures in which the pixels' values mark the objects.

`layout` says which file goes with which photo, `decode` decodes a file, `labelmap` reads the class
names, `encoding` decides what the values mean, and `reader` puts those together.
"""
