"""Apptainer beside Docker. Both must be on this machine."""

import os
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

from benchmarks import contenders
from benchmarks.figures import Row, medians, seconds
from benchmarks.start import sealed_rollout
from confucius.host.engines import choose
from confucius.host.engines.apptainer import storage
from confucius.host.engines.apptainer.programs import remove_tree
from tests.support import archives, images


def measure():
    choose("apptainer").ping()
    for what, name, image in (
        ("a small repository", "buggy", images.buggy()),
        ("Django", contenders.DJANGO, images.task_image(contenders.DJANGO)),
    ):
        archives.export(name, image)
        archive = f"docker-archive:{archives.FOLDER / name}.tar"
        ours, theirs = medians(
            3, partial(sealed_rollout, archive, "apptainer"), partial(sealed_rollout, image, "docker")
        )
        yield Row(f"A sealed one-step rollout on Apptainer, on {what}", ours, "s", "on Docker", theirs)
    yield from first_use(archive)


def first_use(archive):
    """By the machine that fills the cache, then by another."""
    with tempfile.TemporaryDirectory() as scratch:
        taken, engine, cache = [], choose("apptainer"), Path(scratch, "cache")
        for node in ("first", "second"):
            places = {"CONFUCIUS_IMAGE_CACHE": str(cache), "CONFUCIUS_LOCAL_DISK": f"{scratch}/{node}"}
            with mock.patch.dict(os.environ, places):
                taken.append(seconds(engine.pull, archive))
                copy = storage.look_up(archive)
        files = list(cache.iterdir())
        unpacked = sum(len(folders + names) for _, folders, names in os.walk(copy.folder))
        yield Row(
            "A node's first use of Django's image, from the cache", taken[1], "s", "converting it", taken[0]
        )
        stored = sum(file.stat().st_size for file in files)
        yield Row("Its bytes in the cache", stored / 1e6, "MB", "unpacked", copy.size / 1e6)
        yield Row("Its files in the cache", len(files), "files", "unpacked", unpacked)
        remove_tree(Path(scratch))
