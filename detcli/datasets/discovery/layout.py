"""Which of a dataset's folders and label files are splits.

A name alone does not settle it, since a `train` may stand among buses and cars, and `test_tubes`
are no test. So a name is judged by those around it. Every format is split by this one rule.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple, TypeVar

from detcli.datasets.splits.names import SPLIT_WORD, UNSPLIT

Item = TypeVar("Item")
Place = tuple[str, ...]  # the names on the way from a dataset's root

# These say what a split holds, and not what its photos show: `obj_train_data`, `instances_val`.
_LAYOUT_WORD = re.compile(
    r"(image|img|photo|label|mask|annotation|annot|anno|ann|instance|set|dataset|split)s?"
    r"|obj|data|dev|gt|coco|voc|yolo|json|xml"
)
_ONLY_SPLITS = ("val", "trainval")  # These words mean nothing else.
_EVERYDAY_WORDS = ("train", "valid")  # These may well name a class.


class _Name(NamedTuple):
    """A name with a split's word in it, such as `pets_val2017`."""

    split: str  # val2017
    role: str  # val
    subject: tuple[str, ...]  # pets
    is_word_last: bool

    @property
    def is_unmistakable(self) -> bool:
        is_bare = not self.subject and self.split not in _EVERYDAY_WORDS
        return is_bare or self.split.rstrip("0123456789") in _ONLY_SPLITS

    def is_partner_of(self, other: "_Name") -> bool:
        """Whether the two are different splits of one thing, as `pets_train` and `pets_test`."""
        is_alike = self.subject == other.subject or (not self.subject and other.is_unmistakable)
        return is_alike and self.role != other.role


class _Evidence(IntEnum):
    NONE = 0
    LONGER_NAME = 1
    BARE_NAME = 2
    PARTNER_BESIDE = 3


def group_by_split(
    items: Sequence[Item], *places_of: Callable[[Item], Iterable[str] | None]
) -> dict[str, list[Item]]:
    """Sort items into splits by the first of their places that lies in one, or into `UNSPLIT`."""
    splits: list[str | None] = [None] * len(items)
    for place_of in places_of:
        places = [None if (names := place_of(item)) is None else tuple(names) for item in items]
        layout = _Layout({place for place in places if place is not None})
        splits = [own or layout.splits.get(at) for own, at in zip(splits, places, strict=True)]
    groups = defaultdict(list)
    for item, split in zip(items, splits, strict=True):
        groups[split or UNSPLIT].append(item)
    return dict(groups)


class _Layout:
    """The tree of some places. `splits` gives the split that each lies in, if any."""

    def __init__(self, places: set[Place]) -> None:
        self._places = places
        self._children: dict[Place, set[str]] = defaultdict(set)
        self._names: dict[Place, _Name] = {}
        for node in {node for place in places for node in _nodes_to(place)}:
            self._children[node[:-1]].add(node[-1])
            if name := _parse(node[-1]):
                self._names[node] = name
        self._all_names = set(self._names.values())
        beside = defaultdict(set)
        for node, name in self._names.items():
            beside[node[:-1]].add(name)
        self._partnered = {
            node
            for node, name in self._names.items()
            if any(map(name.is_partner_of, beside[node[:-1]]))
        }
        # A folder that holds splits is no split itself, even if it is called `test`.
        self._above_splits = {above for node in self._partnered for above in _nodes_to(node[:-1])}
        self._evidence = {node: self._evidence_for(node) for node in self._names}
        self.splits: dict[Place | None, str | None] = {
            place: self._split_of(place) for place in places
        }

    def _split_of(self, place: Place) -> str | None:
        """The split with the best evidence, and of those the innermost."""
        nodes = [node for node in _nodes_to(place) if self._evidence.get(node)]
        best = max(reversed(nodes), key=self._evidence.__getitem__, default=None)
        return self._names[best].split if best else None

    def _evidence_for(self, node: Place) -> _Evidence:
        name = self._names[node]
        if node in self._partnered:
            return _Evidence.PARTNER_BESIDE
        if node in self._above_splits:
            return _Evidence.NONE
        if not name.subject:
            is_alone = len(self._children[node[:-1]]) == 1
            return _Evidence.BARE_NAME if is_alone or name.is_unmistakable else _Evidence.NONE
        is_split = (
            name.is_unmistakable
            or any(map(name.is_partner_of, self._all_names))
            or (name.is_word_last and all(place[: len(node)] == node for place in self._places))
        )
        return _Evidence.LONGER_NAME if is_split else _Evidence.NONE


def _nodes_to(place: Place) -> list[Place]:
    return [place[:depth] for depth in range(1, len(place) + 1)]


def _parse(name: str) -> _Name | None:
    name = name.lower()
    if not (match := SPLIT_WORD.search(name)):
        return None
    words = re.findall(r"[^\W\d_]+", f"{name[: match.start()]} {name[match.end() :]}")
    subject = tuple(word for word in words if not _LAYOUT_WORD.fullmatch(word))
    return _Name(match[0], str(match.lastgroup), subject, match.end() == len(name))
