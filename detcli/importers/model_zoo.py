"""Models that can be asked for by name: downloaded once, checked, converted and cached."""

import hashlib
import http.client
import logging
import urllib.request
from dataclasses import replace
from pathlib import Path
from typing import Any

from detcli.errors import DetcliError
from detcli.importers.cache import cached_file, cached_model
from detcli.importers.predict_settings import TORCHVISION_COCO_MASKS
from detcli.io.atomic import WriteError
from detcli.runtime.progress import Progress

log = logging.getLogger(__name__)

# torchvision's own addresses. A file's name ends in the start of its SHA-256.
MODEL_URLS = {
    "maskrcnn-r50-coco": "https://download.pytorch.org/models/maskrcnn_resnet50_fpn_v2_coco-73cbd019.pth",
    "maskrcnn-r50-coco-v1": "https://download.pytorch.org/models/maskrcnn_resnet50_fpn_coco-bf2d0c1e.pth",
}
_TIMEOUT_SECONDS = 30


def zoo_model(name: str) -> Path:
    """The model file for one of `MODEL_URLS`, which is downloaded and converted the first time."""

    def convert(scratch: Path) -> Any:
        from detcli.importers.torchvision_rcnn import import_torchvision

        download = scratch / "weights.pth"
        _download(MODEL_URLS[name], download, cached_file(name))
        return import_torchvision(download, None)

    file = cached_model(name, convert)
    _refresh_settings(file)
    return file


def _refresh_settings(file: Path) -> None:
    """Bring a cached model's `predict` settings up to date, without a new download."""
    from detcli.models.checkpoint.model_file import read_card, read_model
    from detcli.models.checkpoint.weights import write_tensors

    if read_card(file).predict == TORCHVISION_COCO_MASKS:
        return
    tensors, card = read_model(file)
    try:
        write_tensors(file, tensors, replace(card, predict=TORCHVISION_COCO_MASKS).to_metadata())
    except WriteError as error:  # A cache may be read-only.
        log.warning("%s The model keeps the threshold that it was cached with.", error)


def _download(url: str, target: Path, cached: Path) -> None:
    log.info("Downloading %s", url)
    digest, name = hashlib.sha256(), url.rpartition("/")[2]
    by_hand = f"Fetch it elsewhere, then run: detcli import torchvision {name} --out {cached}"
    try:
        with (
            urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response,
            target.open("wb") as file,
            Progress("Downloading") as progress,
        ):
            size = int(response.headers.get("Content-Length") or 0)
            while chunk := response.read(1 << 20):
                digest.update(chunk)
                file.write(chunk)
                progress.show(file.tell() / size if size else 0, f"{file.tell() / 1e6:.0f} MB")
    except (OSError, http.client.HTTPException) as error:
        raise DetcliError(f"Could not download {url} ({error}). {by_hand}") from error
    if not digest.hexdigest().startswith(Path(url).stem.rpartition("-")[2]):
        raise DetcliError(
            f"The download of {url} has the wrong hash: it was cut or changed. {by_hand}"
        )
