"""Checks and conversions for the arguments of ops. The kernels trust what passes here."""

import torch
from torch import Tensor


def check_shape(name: str, tensor: Tensor, *shape: int | str) -> None:
    """A word in `shape` stands for any size."""
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    sizes = tensor.shape
    fits = len(sizes) == len(shape)
    for size, wanted in zip(sizes, shape, strict=False):
        fits = fits and (isinstance(wanted, str) or size == wanted)
    if not fits:
        raise ValueError(
            f"{name} must have shape ({', '.join(map(str, shape))}), not {tuple(sizes)}"
        )


def check_device(name: str, tensor: Tensor, other_name: str, other: Tensor) -> None:
    if tensor.device != other.device:
        raise ValueError(f"{name} is on {tensor.device}, but {other_name} is on {other.device}")


def check_floating(name: str, tensor: Tensor) -> None:
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must be floating point, not {tensor.dtype}")


def check_real(name: str, tensor: Tensor) -> None:
    if tensor.is_complex() or tensor.dtype == torch.bool:
        raise TypeError(f"{name} must hold real numbers, not {tensor.dtype}")


def check_boxes(name: str, boxes: Tensor) -> None:
    check_shape(name, boxes, "N", 4)
    check_real(name, boxes)


def check_choice(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def geometry_type(*tensors: Tensor) -> torch.dtype:
    """Coordinates are computed in float32 or better, whatever autocast made of them."""
    return torch.float64 if torch.float64 in [t.dtype for t in tensors] else torch.float32


def dense(tensor: Tensor, dtype: torch.dtype) -> Tensor:
    return (tensor if tensor.dtype == dtype else tensor.to(dtype)).contiguous()
