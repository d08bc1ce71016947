"""Class names for imported weights, which hold none."""

from collections import Counter
from pathlib import Path

from detcli.errors import FileError, join_names
from detcli.io.text import class_name, read_lines

# In a list of names, this stands for an id that no class has.
UNUSED = "N/A"

# By category id, from 1.
COCO_NAMES = (  # noqa: SIM905
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,N/A,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,N/A,"
    "backpack,umbrella,N/A,N/A,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,"
    "baseball bat,baseball glove,skateboard,surfboard,tennis racket,bottle,N/A,wine glass,cup,fork,"
    "knife,spoon,bowl,banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,"
    "couch,potted plant,bed,N/A,dining table,N/A,N/A,toilet,N/A,tv,laptop,mouse,remote,keyboard,"
    "cell phone,microwave,oven,toaster,sink,refrigerator,N/A,book,clock,vase,scissors,teddy bear,"
    "hair drier,toothbrush"
).split(",")


def read_names(file: Path, counts: list[int]) -> list[str]:
    """Read class names, one to a line. There must be as many as one of `counts`."""
    names = list(map(class_name, read_lines(file)))
    if len(names) not in counts:
        cause = f"has {len(names)} names, but the model has {counts[0]} classes."
        raise FileError(file, f"{cause} Give one to a line.")
    repeated = [name for name, count in Counter(names).items() if count > 1 and name != UNUSED]
    if repeated:
        raise FileError(file, f"repeats {join_names(repeated)}. Give each class a name of its own.")
    return names
