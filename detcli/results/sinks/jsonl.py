"""predictions.jsonl, the journal of a job."""

from detcli.outputs.folder import OutputFolder
from detcli.results.frame import Frame
from detcli.results.prediction_record import PREDICTIONS_FILE, PredictionRecord
from detcli.results.sinks.interface import Sink
from detcli.structures.instances import Objects


class JsonlSink(Sink):
    """Writes a `PredictionRecord` for each image or frame."""

    def __init__(self, folder: OutputFolder) -> None:
        self._file = folder.open_text(PREDICTIONS_FILE)

    def add(self, frame: Frame, found: Objects) -> None:
        record = PredictionRecord(
            frame.origin,
            frame.number,
            frame.seconds,
            frame.size,
            found.to_dicts(),
            unfamiliar=found.unfamiliar,
        )
        self._file.write(record.to_line())

    def close(self) -> None:
        self._file.close()
