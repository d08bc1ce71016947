"""Rows of different lengths, held in flat arrays."""

from collections.abc import Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Ragged:
    """Row i is `values[starts[i]:starts[i + 1]]`. The values may be ragged rows themselves."""

    values: "NDArray[Any] | Ragged"
    starts: NDArray[np.int64]

    @classmethod
    def of_text(cls, texts: Sequence[str]) -> "Ragged":
        encoded = [text.encode(errors="surrogateescape") for text in texts]
        return cls(np.frombuffer(b"".join(encoded), np.uint8), starts_of(lengths_of(encoded)))

    @classmethod
    def joined(cls, parts: Sequence["Ragged"]) -> "Ragged":
        """The rows of all the parts, one after another."""
        values: list[Any] = [part.values for part in parts]
        join: Any = cls.joined if isinstance(values[0], Ragged) else np.concatenate
        return cls(join(values), starts_of(np.concatenate([part.lengths for part in parts])))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, row: int) -> Any:
        rows = range(self.starts[row], self.starts[row + 1])
        if isinstance(self.values, Ragged):
            return [self.values[inner] for inner in rows]
        return self.values[rows.start : rows.stop]

    def text(self, row: int) -> str:
        return self[row].tobytes().decode(errors="surrogateescape")

    def texts(self) -> list[str]:
        return [self.text(row) for row in range(len(self))]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.diff(self.starts)

    def take(self, rows: NDArray[np.int64], axis: int = 0) -> "Ragged":
        """These rows, in this order. `axis` is there to match NumPy's method."""
        lengths = self.lengths[rows]
        inner = ranges(self.starts[rows], lengths)
        return Ragged(self.values.take(inner, axis=axis), starts_of(lengths))


def lengths_of(rows: Sequence[Sized]) -> NDArray[np.int64]:
    return np.fromiter(map(len, rows), np.int64, len(rows))


def starts_of(lengths: NDArray[Any]) -> NDArray[np.int64]:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def ranges(firsts: NDArray[Any], lengths: NDArray[Any]) -> NDArray[np.int64]:
    """`range(first, first + length)` for each pair, one after another."""
    indices = np.repeat(firsts - starts_of(lengths)[:-1], lengths)
    indices += np.arange(len(indices))
    return indices
