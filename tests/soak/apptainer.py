"""The soak's view of Apptainer. It has no daemon, so the engine's faults strike each box's own processes."""

import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil

from confucius.host.engines import choose
from confucius.host.engines.apptainer.box import every_box, is_alive
from tests.soak.machine import Disk


class ApptainerEngine:
    def __init__(self, folder, name):
        self.folder, self.name = folder, name
        folder.mkdir()
        (folder / "log").touch()
        self.disk = Disk(folder / "disk", 256)
        self.environ = {
            "CONFUCIUS_ENGINE": "apptainer",
            "CONFUCIUS_IMAGE_CACHE": str(self.disk.folder / "images"),
            "CONFUCIUS_LOCAL_DISK": str(self.disk.folder),
        }

    def start(self):
        pass

    def stop(self, number=signal.SIGTERM):
        """As a batch scheduler or an administrator would: it signals Apptainer, and not what runs in it."""
        for _, facts in every_box():
            with suppress(psutil.Error, IndexError):
                for process in psutil.Process(facts["first"][0]).parents()[
                    : 1 if number == signal.SIGTERM else 2
                ]:
                    if is_alive(facts["first"]):
                        process.send_signal(number)

    def running(self, **labels):
        labels = {f"confucius.{key}": each for key, each in labels.items()}
        boxes = choose("apptainer").find(labels, running=True)
        return sorted(box.name for box in boxes)

    def kill(self, container, number):
        choose("apptainer").box("", name=container).kill(signal.Signals(number).name)

    def first_process(self, container):
        return next(
            (facts["first"][0] for box, facts in every_box() if box.name == container and facts["first"]), 0
        )

    def containers(self):
        return [facts["labels"] for _, facts in every_box()]

    def networks(self):
        """Its networks are processes, which `processes` finds."""
        return []

    def processes(self):
        """Each box is a user namespace within the soak's own, and only these can be looked into from it."""
        found, own = {}, _namespace(os.getpid())
        for folder in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                if _namespace(folder.name) not in (own, None):
                    found[int(folder.name)] = (folder / "cmdline").read_text().replace("\0", " ")
        return {pid: command for pid, command in found.items() if command}

    def remove(self):
        for box, _ in every_box():
            box.remove()


def _namespace(pid):
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/user")
    return None
