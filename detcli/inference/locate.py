"""From what the user gives as a MODEL to its file."""

from pathlib import Path

from detcli.errors import UsageError
from detcli.importers.catalogue import ADDRESSES, cached_model
from detcli.runs.folder import find_model


def locate_model(given: Path | None) -> Path:
    """The file for a MODEL: a file, a run folder, a name, or with None the newest run."""
    if str(given) in ADDRESSES and not Path(str(given)).exists():
        return cached_model(str(given))
    try:
        return find_model(given)
    except UsageError as error:
        if given and given.exists():
            raise
        raise UsageError(
            f"{error} These names download a model of COCO's 80 classes: {', '.join(ADDRESSES)}."
        ) from None
