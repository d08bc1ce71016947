"""TIFF in all its kinds, through tifffile: OME, ImageJ, GeoTIFF, BigTIFF and slides."""
