"""Apptainer beside Docker. Both must be on this machine."""

from functools import partial

from benchmarks import contenders
from benchmarks.figures import Row, medians
from benchmarks.start import sealed_rollout
from confucius.host.engines import choose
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
