"""The `view_picture` tool."""

import base64
import re
from typing import Annotated

from confucius.tools.base import Output, ToolError, tool
from confucius.tools.machine import Machine

# Bytes. Providers take 5 MB of base64 in one picture, and 20 MB in one request.
MAX_ONE, MAX_ALL = 3_500_000, 12_000_000
_FORMATS = {
    "png": rb"\x89PNG\r\n\x1a\n",
    "jpeg": rb"\xff\xd8\xff",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
}


@tool
def view_picture(machine: Machine, path: Annotated[str, "A PNG, JPEG, GIF or WebP file."]) -> Output:
    """Look at a picture, such as a screenshot or a plot."""
    target = machine.path(path)
    if not target.exists():
        from confucius.tools.missing import no_such_path

        raise no_such_path(machine, path)
    if not target.is_file():
        raise ToolError(f"{target} is not a regular file.")
    with target.open("rb") as file:
        data = file.read(MAX_ONE + 1)
    if not (kind := next((name for name, start in _FORMATS.items() if re.match(start, data, re.S)), None)):
        raise ToolError(f"{target} is not a PNG, JPEG, GIF or WebP picture. Convert it to one first.")
    shown = machine.kept(_sizes_shown)
    if len(data) > (room := min(MAX_ONE, MAX_ALL - sum(shown))):
        raise ToolError(f"{target} is too large: there is room for {room:,} bytes. Crop it or scale it down.")
    shown.append(len(data))
    picture = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return Output(f"{target} ({kind}, {len(data):,} bytes)", pictures=(picture,))


def _sizes_shown(machine: Machine) -> list[int]:
    return []
