"""A copy of this checkout, to install from."""

import shutil
import subprocess

from tests.support.runs import CHECKOUT


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_checkout(copy):
    """A git repository of the working tree as it is."""
    for name in call(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT
    ).split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    git = "git init -q && git add -A && git -c user.name=test -c user.email=test@localhost commit -qm All"
    call("sh", "-c", git, cwd=copy)
    return copy
