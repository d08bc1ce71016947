"""Pascal VOC: an XML file for each image, and perhaps lists of splits in ImageSets/Main."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from detcli.config.data import DataConfig
from detcli.datasets.dataset import ANY_CLASS
from detcli.datasets.folder import Folder, is_image
from detcli.datasets.formats.pairing import Pair, by_folder, pair_up, read_pairs, warn_of_unlisted
from detcli.datasets.formats.writing import Labelled, Writer, number
from detcli.datasets.namesakes import parts_of, stem_of
from detcli.datasets.problems import Problems
from detcli.datasets.records import ImageRecord, Labels, ObjectRecord, Splits, declared_size, flag
from detcli.datasets.splits import role_of
from detcli.files import OutputFolder
from detcli.parsing import FileError, read_lines, read_xml


def find(folder: Folder) -> list[Path]:
    return folder.label_files(".xml", r"<(!DOCTYPE\s+)?annotation[\s>/\[]", or_beside_image=True)


def splits(folder: Folder, files: list[Path], config: DataConfig, problems: Problems) -> Splits:
    pairs = pair_up(folder, files)
    groups = _by_lists(folder, pairs, problems) or by_folder(folder, pairs)
    read = partial(_read_file, shift=-1 if config.voc_one_based else 0)

    def read_split(group: list[Pair]) -> Labels:
        return Labels(read_pairs(folder, group, read, problems), _declared_classes(folder))

    return {name: partial(read_split, group) for name, group in groups.items()}


def _by_lists(folder: Folder, pairs: list[Pair], problems: Problems) -> dict[str, list[Pair]]:
    lists = [
        file
        for file in folder.files(".txt")
        if parts_of(str(file.parent))[-2:] == ["imagesets", "main"]
        or (file.parent.name.lower() in ("imagesets", folder.root.name) and role_of(file.stem))
    ]
    names = {file.stem for file in lists}
    by_stem = defaultdict(list)
    for pair in pairs:
        by_stem[stem_of(pair.label_file or pair.image or "")].append(pair)
    groups: dict[str, list[Pair]] = defaultdict(list)
    for file in lists if folder.path.is_dir() else []:
        if "_" in file.stem and file.stem.rpartition("_")[2] in names:
            continue  # `cat_train.txt` is for classification.
        # VOCdevkit holds a folder for each year, each with lists of its own.
        home = next((p.parent for p in file.parents if p.name.lower() == "imagesets"), file.parent)
        for line in dict.fromkeys(read_lines(file)):
            found = by_stem.get(_listed_stem(line)) or by_stem.get(_listed_stem(line.split()[0]))
            if not found:
                message = f"lists {line}, which has no image and no labels. Remove the line."
                problems.warn("unknown-listed-image", file, message)
                continue
            near = [
                pair
                for pair in found
                if Path(pair.label_file or pair.image or "").is_relative_to(home)
            ]
            groups[file.stem.lower()] += near or found
    if groups:
        warn_of_unlisted(pairs, groups, problems)
    return groups


def _listed_stem(line: str) -> str:
    return stem_of(line) if is_image(line) else parts_of(line)[-1]


def _declared_classes(folder: Folder) -> list[str]:
    """CVAT lists them in labelmap.txt, as `name:colour:parts:actions`."""
    files = [file for file in folder.files(".txt") if file.name == "labelmap.txt"]
    lines = [line for file in files for line in read_lines(file) if not line.startswith("#")]
    return [name for line in lines if (name := line.rsplit(":", 3)[0]) != "background"]


def _read_file(file: Path, shift: int) -> ImageRecord:
    root = read_xml(file)
    if root.tag != "annotation":
        raise FileError(file, "is not a Pascal VOC file. Move it out of the dataset.")
    return ImageRecord(
        file,
        name=root.findtext("filename", "").strip() or file.stem,
        objects=[_read_object(element, shift) for element in root.findall("object")],
        size=declared_size(root.findtext("size/height"), root.findtext("size/width")),
    )


def _read_object(element: Element, shift: int) -> ObjectRecord:
    x1, y1, x2, y2 = (
        float(_required(element, f"bndbox/{corner}").replace(",", ".")) + shift
        for corner in ("xmin", "ymin", "xmax", "ymax")
    )
    return ObjectRecord(
        _required(element, "name"),
        (x1, y1, x2, y2),
        difficult=flag(element.findtext("difficult")),
        rotation=float(element.findtext("attributes/attribute[name='rotation']/value") or 0),
    )


def _required(element: Element, tag: str) -> str:
    if text := element.findtext(tag, "").strip():
        return text
    raise KeyError(tag)


class VocWriter(Writer):
    """JPEGImages/, Annotations/ and ImageSets/Main/."""

    FILES = ("JPEGImages/", "Annotations/*.xml", "ImageSets/Main/*.txt", "labelmap.txt")

    def __init__(self, output: OutputFolder, classes: Sequence[str], subfolder: str = "") -> None:
        super().__init__(output, classes, subfolder)
        self._stems: dict[str, list[str]] = defaultdict(list)

    def image_folder(self, split: str) -> Path:
        return self.folder / "JPEGImages"

    def write_labels(
        self, split: str, image: Path, size: tuple[int, int], objects: list[Labelled]
    ) -> None:
        root = Element("annotation")
        _add_tags(root, filename=image.name)
        _add_tags(SubElement(root, "size"), width=size[1], height=size[0], depth=3)
        for entry in objects:
            if entry.crowd and entry.label != ANY_CLASS:
                self.losses["crowds; they are left out"] += 1
                continue
            self.losses["masks; the boxes are kept"] += entry.mask is not None
            element, (x1, y1, x2, y2) = SubElement(root, "object"), map(number, entry.box)
            _add_tags(element, name=self.name_of(entry.label), difficult=int(entry.difficult))
            _add_tags(SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
        indent(root)
        self.output.write(
            self.folder / "Annotations" / f"{image.stem}.xml", tostring(root, "utf-8") + b"\n"
        )
        self._stems[split].append(image.stem)

    def close(self) -> None:
        for split, stems in self._stems.items():
            self.output.write(
                self.folder / "ImageSets/Main" / f"{split}.txt", "\n".join(stems) + "\n"
            )
        self.output.write(
            self.folder / "labelmap.txt", "".join(f"{name}:::\n" for name in self.classes)
        )


def _add_tags(parent: Element, **texts: object) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)
