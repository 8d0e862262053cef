"""`images.jsonl`: the image that each name stood for when the run first used it."""

import json
from dataclasses import dataclass
from pathlib import Path

from confucius.errors import SetupError
from confucius.host.store.files import append_whole, ends_whole, write_whole
from confucius.host.store.records import Record, as_lines
from confucius.text import decode_json, read_text

PINS = "images.jsonl"


@dataclass(frozen=True)
class PinnedImage(Record):
    name: str
    id: str
    digest: str = ""  # as repository@sha256:..., if it came from a registry

    def is_same(self, other: "PinnedImage") -> bool:
        """Engines spell an id differently, and some work it out differently. A digest is the registry's."""
        mine, theirs = (
            {part.rpartition(":")[2] for part in (each.id, each.digest)} for each in (self, other)
        )
        return bool(mine & theirs - {""})


def read_pins(folder: Path) -> dict[str, PinnedImage]:
    """By name. Users edit this file."""
    file, pins = folder / PINS, {}
    for number, line in enumerate(read_text(file, decode_json).split("\n") if file.exists() else (), 1):
        try:
            if line.strip():
                pin = PinnedImage.from_json(json.loads(line), file)
                pins[pin.name] = pin
        except ValueError as error:
            raise SetupError(
                f"{file}, line {number}, is damaged ({error}). Correct it or delete it."
            ) from None
    return pins


def add_pin(folder: Path, pin: PinnedImage) -> None:
    if (folder / PINS).exists() and not ends_whole(folder / PINS):  # an editor saved it
        write_whole(folder / PINS, as_lines(read_pins(folder).values()))
    append_whole(folder / PINS, pin.to_line())
