"""What detcli's HTML pages share. Each is one file, and needs no network and no JavaScript."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from detcli.io.atomic import write_atomically
from detcli.media.images import encode_image
from detcli.media.raster import Pixels


def write_page(path: Path, template: Path, **values: Any) -> None:
    """`template` may extend page.html, which is beside this file."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([template.parent, Path(__file__).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = environment.get_template(template.name).render(**values)
    write_atomically(path, page.encode(errors="backslashreplace"))


def data_url(picture: Pixels) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode_image(picture, ".jpg")).decode()
