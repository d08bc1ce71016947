"""The files that the options of `predict` ask for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from detcli.inference.sources.files import LiveSource, Source
from detcli.labelling.review import Review
from detcli.media.images import Pixels
from detcli.models.checkpoint.card import ModelCard
from detcli.outputs.folder import OutputFolder
from detcli.results.measurements import PixelSize
from detcli.results.sinks.coco_results import CocoIds, CocoResults
from detcli.results.sinks.crops import Crops, CropShape
from detcli.results.sinks.csv_tables import CsvSink
from detcli.results.sinks.pictures import Pictures, Style
from detcli.results.sinks.writers import AsDataset, PredictionLines, Sink


@dataclass(frozen=True)
class WantedOutputs:
    """Each field that is None leaves its files or columns out."""

    pictures: Style | None
    crops: CropShape | None
    pixel_size: PixelSize | None
    dataset: str | None  # a format
    polygons: bool
    coco_results: bool

    def files(self, sources: Sequence[Source | LiveSource]) -> Iterator[str]:
        """What may be written, for `claim_folder`."""
        yield from (PredictionLines.FILE, *CsvSink.FILES, Review.FILE)
        if self.pictures:
            yield from (Pictures.file_for(source.name, source.is_video) for source in sources)
        if self.crops:
            yield Crops.FILES
        if self.dataset:
            yield from AsDataset.files_for(self.dataset)
        if self.coco_results:
            yield CocoResults.FILE

    def open(
        self,
        folder: OutputFolder,
        card: ModelCard,
        ids: CocoIds | None,
        overlay: Callable[[Pixels], None] | None,
    ) -> Iterator[Sink]:
        names = card.classes
        crops = Crops(folder, names, self.crops) if self.crops else None
        yield PredictionLines(folder, names)
        yield CsvSink(folder, names, self.pixel_size, crops)
        yield Review(folder, card.predict.thresholds(names))
        if self.pictures:
            yield Pictures(folder, names, self.pictures, overlay)
        if crops:
            yield crops
        if self.dataset:
            yield AsDataset(folder, names, self.dataset, self.polygons)
        if ids:
            yield CocoResults(folder, names, ids)
