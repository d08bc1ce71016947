"""What the values of a set's masks stand for. One file seldom tells, so all are looked at."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from detcli.config.data import MaskKind
from detcli.datasets.formats.masks.decode import unpack_colours
from detcli.datasets.formats.masks.encoding import MaskEncoding
from detcli.datasets.formats.masks.survey import Regions, join_regions

MEANINGS: dict[MaskKind, str] = {
    "binary": "each connected region is an object",
    "instances": "each value is an object",
    "regions": "each connected region of one value is an object",
    "classes": "each value is a class, and each of its connected regions an object",
}

# These are judgements. A set has no more classes than this, and so many files show a pattern.
_MAX_CLASSES, _ENOUGH_FILES = 40, 4
# A hidden object may be in pieces. Values are hardly objects if more than this share of them are,
# and surely none if they also average more pieces than this.
_MAX_IN_PIECES, _FEW_PIECES = 0.3, 4
# A piece counts if it has this share of the largest one's pixels.
_MIN_PIECE = 0.1
# Two colours are shades of one if, seen from the background, the cosine between them is this.
_SAME_HUE = 0.98
_WHITE = 255


class Guess(NamedTuple):
    """A kind, and the next likeliest if the masks do not settle it."""

    kind: MaskKind
    or_else: MaskKind | None = None


def guess_kind(encoding: MaskEncoding, may_be_classes: bool) -> Guess:
    """Judge values that no file names by how they are used."""
    files = encoding.files
    if len(encoding.values) <= 1:
        return Guess("binary")
    if may_be_classes and _has_only_faint_exceptions(encoding):
        return Guess("binary" if encoding.levels else "regions", "classes")
    # Separate regions are never joined on a guess where the values themselves are blurred.
    objects: MaskKind = "regions" if encoding.levels or are_scattered(files) else "instances"
    if not may_be_classes or len(encoding.values) > _MAX_CLASSES:
        return Guess(objects)

    in_pieces = (_piece_counts(files) > 1).mean() > _MAX_IN_PIECES
    # Objects are numbered from the start in each file, so each file's values are among the next
    # larger one's. Classes come in any mix, or are all in every file.
    sets = sorted((set(regions["value"].tolist()) for regions in files), key=len)
    are_counted = all(a <= b for a, b in pairwise(sets)) and len(sets[0]) < len(sets[-1])
    recur = sum(map(len, sets)) >= 2 * len(encoding.values) and len(files) >= _ENOUGH_FILES
    if not in_pieces:
        return Guess(objects, "classes" if recur and not are_counted else None)
    if _part_touching_objects(files):
        return Guess("regions", "classes")
    if recur and (not are_counted or are_scattered(files)):
        return Guess("classes", "regions")
    return Guess(objects, "classes")


def are_scattered(files: list[Regions]) -> bool:
    """Whether values stand for so many separate regions that they cannot be objects."""
    counts = _piece_counts(files)
    in_pieces = (counts > 1).sum() > _MAX_IN_PIECES * len(counts)
    return bool(in_pieces and counts.mean() > _FEW_PIECES)


def _piece_counts(files: list[Regions]) -> NDArray[np.int64]:
    """How many pieces each value of each file is in."""
    counts: list[int] = []
    for regions in files:
        _, places = np.unique(regions["value"], return_inverse=True)
        largest = np.zeros(places.max() + 1)
        np.maximum.at(largest, places, regions["area"])
        counts += np.bincount(places[regions["area"] >= _MIN_PIECE * largest[places]]).tolist()
    return np.array(counts)


def _part_touching_objects(files: list[Regions]) -> bool:
    """Whether objects all have one value, and get another only where they would run together.

    A class within another, as a nucleus in its cell, is enclosed. The pieces of a hidden object do
    not stand alone, since what hides it lies between them.
    """
    regions = join_regions(files)
    values, counts = np.unique(regions["value"], return_counts=True)
    is_usual = regions["value"] == values[counts.argmax()]
    usual, others = regions[is_usual], regions[~is_usual]
    alone, beside = (~usual["touches"]).sum(), (others["touches"] & ~others["is_enclosed"]).sum()
    return bool(alone >= 2 * len(files) and usual["touches"].any() and 2 * beside > len(others))


def _has_only_faint_exceptions(encoding: MaskEncoding) -> bool:
    """Whether the masks are painted in one colour, which some have in a fainter shade too."""
    values = np.array(encoding.values)
    ground = unpack_colours(max(encoding.background, default=0))
    paints = unpack_colours(values) - ground
    strengths = np.linalg.norm(paints, axis=1).clip(min=1e-6)
    full = strengths.argmax()
    # Numbers of objects or classes are shades too, but are not soft and do not end at white.
    if not (encoding.levels or values[full] == _WHITE):
        return False
    are_shades = paints @ paints[full] > _SAME_HUE * strengths * strengths[full]
    shares = np.mean([np.isin(values, regions["value"]) for regions in encoding.files], axis=0)
    return bool(are_shades.all() and np.delete(shares, full).sum() <= 0.5 <= shares[full])
