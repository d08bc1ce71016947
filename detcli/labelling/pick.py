"""`data pick`: copies the photos to label first, for someone who has no labels yet."""

import logging
import os
from collections.abc import Sequence
from itertools import compress
from pathlib import Path

from detcli.config.loader import Settings, load_config, with_settings
from detcli.errors import UsageError, join_names
from detcli.inference.sources.find import find_sources
from detcli.io.paths import UniqueNames
from detcli.io.text import read_bytes
from detcli.labelling.photo_features import photo_features
from detcli.labelling.varied_subset import find_unclear, varied_subset
from detcli.models.devices import choose_device
from detcli.outputs.dataset_guard import holds_data
from detcli.outputs.folder import OutputFolder
from detcli.outputs.overwrite_guard import Inputs, claim_folder, own_files

log = logging.getLogger(__name__)

# Its backbone looks at the photos, so the first training finds those weights in the cache.
PRESET = "yolov2-resnet18"


def pick_photos(
    places: Sequence[str], count: int, out: Path, device: str, settings: Settings, force: bool
) -> tuple[int, int]:
    """Copy the most varied photos to `out`. Count those, and the photos that they are picked from.

    `places` are files, folders and globs, as for `predict`.
    """
    config = with_settings(load_config(PRESET), settings, ["data", "model"])
    files = _find_photos(places)
    folder = _claim(out, places, files, force)
    photos = photo_features(files, config, choose_device(device))
    is_unclear = find_unclear(photos.contrast, photos.sharpness)
    chosen = varied_subset(photos.features, is_unclear, count)
    is_unclear[chosen] = False
    if passed_over := list(compress(photos.files, is_unclear)):
        names = join_names(passed_over, 3)
        log.info("Passed over %d blank or blurred photos: %s", len(passed_over), names)
    with folder.all_or_nothing():
        _copy([photos.files[row] for row in sorted(chosen)], folder)
    return len(chosen), len(photos.files)


def _find_photos(places: Sequence[str]) -> list[Path]:
    sources = find_sources(places)
    files = [Path(source.content) for source in sources if not source.is_video]
    if not files:
        raise UsageError(f"Found only video at {join_names(places)}. Name a folder of photos.")
    if videos := [source.origin for source in sources if source.is_video]:
        log.warning("Passed over %d videos: %s", len(videos), join_names(videos, 3))
    return files


def _claim(out: Path, places: Sequence[str], files: list[Path], force: bool) -> OutputFolder:
    earlier = [out / name for name in own_files(out, "pick")]
    if earlier and holds_data(out, earlier):
        raise UsageError(
            f"{out} holds labels or photos of yours beside the picked photos, and a new pick would "
            "take those photos away. Choose another folder."
        )
    inputs = Inputs(folders=[Path(place) for place in places if os.path.isdir(place)], photos=files)
    return claim_folder(out, "pick", ["./"], inputs, force)


def _copy(files: Sequence[Path], folder: OutputFolder) -> None:
    """Copy photos into one folder. Tools name a label file after its photo, so no stem repeats."""
    stems = UniqueNames()
    for file in files:
        name = stems.take(Path(file.stem)).name + file.suffix
        folder.write(name, read_bytes(file))
        if name != file.name:
            log.info("Copied %s as %s", file, name)
