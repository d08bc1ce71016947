"""Formats that detcli does not read, known well enough to say what they are."""

from pathlib import Path
from typing import NamedTuple

from detcli.datasets.discovery.folder import DatasetFolder


class UnsupportedFormat(NamedTuple):
    """A format known by `pattern` at the start of a file. `remedy` says how to convert it."""

    name: str
    suffix: str
    pattern: str
    remedy: str

    def find(self, folder: DatasetFolder) -> list[Path]:
        return folder.label_files(self.suffix, self.pattern, head_bytes=1 << 14)


_PIXELS = r" ?-?[\d.]+,"
UNSUPPORTED = (
    UnsupportedFormat(
        "Supervisely's format",
        ".json",
        r'"(classTitle|geometryType)"\s*:',
        "In Supervisely, download the project with its app `Export to COCO`.",
    ),
    UnsupportedFormat(
        "the MOT format, for tracks in a video",
        ".txt",
        # A frame, a track, a box in pixels, and three or four more numbers.
        rf"\A\s*\d+, ?-?\d+(\.0*)?,({_PIXELS}){{2}}( ?(?![01]\.\d*[1-9])[\d.]+,){{2}}"
        rf"({_PIXELS}){{2,3}} ?-?[\d.]+\s",
        "Convert it with Datumaro: `datum convert -i FOLDER -if mot_seq -f coco_instances`.",
    ),
    UnsupportedFormat(
        "VIA's CSV",
        ".csv",
        r"region_shape_attributes",
        "In VIA, import it and choose `Export Annotations (as json)`.",
    ),
    UnsupportedFormat(
        "the format of VIA 3",
        ".json",
        r'"data_format_version"\s*:\s*"3',
        "detcli reads the JSON of VIA 1 and 2, and COCO.",
    ),
    UnsupportedFormat(
        "Label Studio's CSV",
        ".csv",
        r'""original_width""',
        "Export the project as JSON.",
    ),
    UnsupportedFormat(
        "Cellpose's own format, a pickle that could run code",
        ".npy",
        r"'descr': '\|O'",
        "In Cellpose, choose File > Save masks as PNG/tif.",
    ),
)
