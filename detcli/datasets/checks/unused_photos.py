"""The photos in a dataset's folder that none of its labels mention."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from detcli.datasets.checks.problems import Problems
from detcli.datasets.discovery.folder import DatasetFolder, DiscoveredDataset
from detcli.datasets.formats.masks.layout import parse_mask_paths
from detcli.datasets.formats.per_image import pair_with_images
from detcli.datasets.formats.registry import FORMATS
from detcli.datasets.records import ImageRecord
from detcli.errors import FileError, join_names


def check_unused_photos(
    source: DiscoveredDataset,
    mentioned: Iterable[str],
    read_others: Callable[[], list[ImageRecord]],
    problems: Problems,
) -> None:
    """Report the photos that are neither `mentioned` by the splits read so far, nor by the rest."""
    folder, known = source.folder, set(map(os.path.abspath, mentioned))
    photos = {os.path.abspath(photo): photo for photo in folder.images}
    unused = photos.keys() - known - set(map(os.path.abspath, source.unused_masks))
    if unused and folder.path.is_file():
        # One label file answers only for its own folders, and only if no other may share them.
        if len(FORMATS[source.format].find(DatasetFolder(folder.root))) > 1:
            return
        places = set(map(os.path.dirname, known))
        unused = {photo for photo in unused if str(Path(photo).parent) in places}
    if unused:  # A labelled photo that no split lists has been reported as such.
        pairs = pair_with_images(folder, source.label_files)
        unused -= {os.path.abspath(image) for file, image in pairs if file and image}
    if unused and source.mask_files:  # Their names tell, and reading them would decode them all.
        masks = parse_mask_paths(folder, source.mask_files, Problems())
        unused -= {os.path.abspath(mask.image) for mask in masks if mask.image}
    elif unused:
        unused -= set(map(os.path.abspath, paths_of(read_others(), folder)))
    if unused:
        names = ["/".join([*folder.folders_of(photos[p]), Path(p).name]) for p in sorted(unused)]
        message = (
            f"{len(names)} images have no labels, and are left out ({join_names(names, 3)}). To "
            "use them, label them. One that shows no objects needs an entry or a label file too."
        )
        problems.warn("unlabelled-images", folder.path, message)


def paths_of(images: Iterable[ImageRecord], folder: DatasetFolder) -> list[str]:
    """Find the files of these images. One that is missing is reported when its split is read."""
    paths = []
    for image in images:
        with suppress(FileError):
            paths.append(
                image.path or folder.find_image(image.name, image.label_file or folder.path)
            )
    return list(filter(None, paths))
