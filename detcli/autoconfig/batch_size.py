"""How many images a step learns from: `train.batch_size`."""

import math

from detcli.autoconfig.hardware import Hardware
from detcli.autoconfig.statistics import DatasetStatistics
from detcli.config.schema import Config
from detcli.config.section import is_auto

# On a CPU, many small steps learn more than a few large ones. Tuned, as in `input_size.py`.
_CPU_BATCH = 2
# A GPU takes about as long for 16 small images as for two, and 16 is the usual batch for detectors.
_LARGEST_GPU_BATCH = 16
# An estimate for ResNet-50 with a pyramid in half precision, with room to spare. The quick presets
# need far less.
_GIGABYTES_PER_MEGAPIXEL = 4
# A small set still gets this many steps from an epoch. A judgement.
_LEAST_STEPS_PER_EPOCH = 8


def resolve_batch_size(config: Config, data: DatasetStatistics, hardware: Hardware) -> Config:
    """`config`, whose input has its size, with its batch size worked out."""
    if not is_auto(config.train.batch_size):
        return config
    each = math.ceil(_CPU_BATCH / hardware.processes)
    if hardware.gpu_gigabytes:
        patchwork = config.augment.patchwork
        pixels = patchwork**2 if patchwork else math.prod(config.model.input.size)
        fitting = int(hardware.gpu_gigabytes / (_GIGABYTES_PER_MEGAPIXEL * pixels / 1e6))
        useful = len(data.image_sizes) // (_LEAST_STEPS_PER_EPOCH * hardware.processes)
        each = max(each, min(fitting, useful, _LARGEST_GPU_BATCH))
    return config.replace(train=config.train.replace(batch_size=each * hardware.processes))
