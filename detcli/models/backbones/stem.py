"""Fitting a first layer that has learnt from one number of channels to another."""

import torch
from torch import Tensor


def adapt_stem(weight: Tensor, channels: int) -> Tensor:
    """From a convolution's weights (O, C, k, k) to (O, channels, k, k).

    The new channels take the old ones' filters in turn, so that they differ from the start. The sum
    over all stays as it was, and so does the answer to an image whose channels are alike.
    """
    if weight.shape[1] == channels:
        return weight
    repeated = weight[:, torch.arange(channels) % weight.shape[1]] * weight.shape[1] / channels
    return repeated + (weight.sum(1, keepdim=True) - repeated.sum(1, keepdim=True)) / channels
