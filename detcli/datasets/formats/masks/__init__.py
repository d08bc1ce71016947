"""Mask images: pictures in which the pixels' values mark the objects.

`layout` says which file goes with which photo, `decode` decodes a file, and `labelmap` reads the
class names. `survey` measures each file's regions. From those, `encoding` finds the background,
`strays` the specks, and `kind` what the values mean. `reader` puts it all together.
"""
