"""What a model remembers of the sizes of its training photos and their objects."""

from pydantic import PositiveFloat, PositiveInt

from detcli.config.section import Section

Size = tuple[PositiveInt, PositiveInt]  # height, width


class PhotoSizes(Section):
    """Sizes in the photos' own pixels. A model file stores them, and they are not settings."""

    usual: Size  # of the photo that the median object was in
    large: Size  # Hardly any training photo was larger.
    object_side: PositiveFloat  # Hardly any object was longer, in a photo of the usual size.
    most_objects: PositiveInt  # in one photo
