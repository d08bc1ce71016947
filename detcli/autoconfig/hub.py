"""Whether a hub detector suits the data. Its one `auto` setting is in `input_size.py`."""

import logging

from detcli.autoconfig.statistics import DatasetStatistics
from detcli.config.hub import HubConfig

log = logging.getLogger(__name__)


def resolve(config: HubConfig, data: DatasetStatistics) -> HubConfig:
    """Give `config` as it is, with a warning if images hold more objects than it has queries."""
    queries = config.checkpoint.parsed.get("num_queries")
    if isinstance(queries, int) and data.most_objects_in_an_image > queries:
        log.warning(
            "This model finds at most %d objects in an image, and yours hold up to %d. Set "
            "model.input.crop, or use the preset yolov2-resnet18.",
            queries,
            data.most_objects_in_an_image,
        )
    return config
