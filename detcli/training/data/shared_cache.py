"""Decoding the training images once for each machine, for all its processes and their workers."""

from concurrent.futures import ThreadPoolExecutor

from detcli.runtime.progress import with_progress
from detcli.runtime.threads import usable_cores
from detcli.training.distributed import World
from detcli.transforms.batches import Batches
from detcli.transforms.image_cache import ImageCache


def fill_cache(batches: Batches, megabytes: int, world: World, has_workers: bool) -> None:
    """Give `batches` a cache of every image, if all fit. Each process decodes its share of them."""
    shapes = batches.cached_shapes
    if shapes.prod(1).sum() > megabytes * 1e6:
        return
    if has_workers or world.local_size > 1:
        cache = world.run_on_each_machine(lambda: ImageCache.shared(shapes))
    else:
        cache = ImageCache(shapes)

    def decode(image: int) -> None:
        cache[image][:] = batches.decode(image)

    def decode_share() -> None:
        images = range(world.local_rank, len(shapes), world.local_size)
        with ThreadPoolExecutor(usable_cores(world.local_size)) as pool:
            list(with_progress(pool.map(decode, images), "Caching images", len(images)))

    world.run_on_all(decode_share)
    batches.cache = cache
