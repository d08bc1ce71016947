"""objects.geojson: the detections of maps, for QGIS and its like."""

import json
from typing import TextIO

from detcli.errors import FileError
from detcli.outputs.folder import OutputFolder
from detcli.results.csv_writer import six_digits
from detcli.results.frame import Frame
from detcli.results.measurements import regions_of
from detcli.results.sinks.interface import Sink
from detcli.structures.geojson import geometry
from detcli.structures.instances import Objects


class GeoJsonSink(Sink):
    """A feature for each object, in longitude and latitude. A job with no map writes no file."""

    FILE = "objects.geojson"

    def __init__(self, folder: OutputFolder) -> None:
        self._folder, self._separator = folder, ""
        self._file: TextIO | None = None

    def add(self, frame: Frame, found: Objects) -> None:
        assert found.scores is not None and found.classes is not None
        pixel_size, georeference, *_ = frame.original.metadata
        if georeference is None:
            return
        if self._file is None:
            self._file = self._folder.open_text(self.FILE)
            self._file.write('{"type": "FeatureCollection", "features": [')
        for row, region in enumerate(regions_of(found)):
            box, mask = found.boxes[row].tolist(), None if found.masks is None else region
            pixels = region.pixels.sum() if mask else (box[2] - box[0]) * (box[3] - box[1])
            try:
                outline = geometry(box, mask, georeference.to_degrees)
            except ValueError as error:
                cause = (
                    f"has map coordinates that are no place on Earth ({error}). Export it again."
                )
                raise FileError(frame.origin, cause) from error
            properties = {
                "id": frame.first_id + row,
                "image": frame.origin,
                "frame": frame.number,
                "class": found.classes[found.labels[row]],
                "score": round(float(found.scores[row]), 4),
                "area_m2": six_digits(pixels * pixel_size.area) if pixel_size else None,
            }
            feature = {"type": "Feature", "geometry": outline, "properties": properties}
            self._file.write(f"{self._separator}\n{json.dumps(feature)}")
            self._separator = ","

    def close(self) -> None:
        if self._file:
            with self._file:
                self._file.write("\n]}\n")
