"""The real Harbor, with the Python 3.12 and the Docker Compose that it needs, installed once a machine."""

import asyncio
import functools
import json
import os
import subprocess
import tomllib

from uv import find_uv_bin

from confucius.host.bundle import ensure_bundle
from confucius.host.bundle.cache import cached, digest
from tests.support.runs import CHECKOUT

# Later releases of Compose refuse the engine of Debian 12.
PROGRAMS = ["python=3.12", "docker-compose=2"]


@functools.cache
def installation():
    async def install(prefix):
        import rattler

        records = await rattler.solve(
            ["conda-forge"], PROGRAMS, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)

    def fill(prefix):
        asyncio.run(install(prefix))
        (prefix / "docker/cli-plugins").mkdir(parents=True)
        (prefix / "docker/cli-plugins/docker-compose").symlink_to("../../bin/docker-compose")
        # Only that extra, so that an import which it does not cover fails.
        wanted = ["-r", "pyproject.toml", "--extra", "harbor", "-c", "constraints.txt"]
        command = [find_uv_bin(), "pip", "install", "-q", "--python", prefix / "bin/python", *wanted]
        subprocess.run(command, cwd=CHECKOUT, env={**os.environ, "UV_SYSTEM_CERTS": "1"}, check=True)

    extra = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    return cached("test-harbor", digest(*PROGRAMS, *extra["harbor"], CHECKOUT / "constraints.txt"), fill)


def python(*arguments, home, environ=None):
    """Runs Harbor's Python, which finds this checkout. `home` takes what Harbor keeps for itself."""
    prefix = installation()
    own = {
        "PYTHONPATH": str(CHECKOUT),
        "DOCKER_CONFIG": str(prefix / "docker"),
        "XDG_CACHE_HOME": str(prefix.parents[2]),
        "HOME": str(home),
        "COLUMNS": "1000",
    }
    return subprocess.run(
        [prefix / "bin/python", *map(str, arguments)],
        env={**os.environ, **own, **(environ or {})},
        cwd=home,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def harbor(*arguments, **options):
    return python("-m", "harbor.cli.main", *arguments, **options)


def asked(function, argument, home):
    """What a function of `inside_harbor.py` returns."""
    done = python("-m", "tests.support.inside_harbor", function, json.dumps(argument), home=home)
    assert done.returncode == 0, done.stdout
    return json.loads(done.stdout.splitlines()[-1])


def write_task(folder, instruction, test, *, image, workdir, user="root", mounted=True, mounts=None):
    """A task that passes if the shell command `test` does. With the bundle `mounted`, it starts sooner."""
    volumes = [f"{ensure_bundle()}:/installed-agent/confucius:ro"] if mounted else []
    volumes += [f"{source}:{target}:ro" for target, source in (mounts or {}).items()]
    # The model's server is on loopback.
    main = {"network_mode": "host", "stop_grace_period": "0s", "volumes": volumes}
    files = {
        "instruction.md": instruction,
        "task.toml": f'[agent]\nuser = "{user}"\n[environment]\ndocker_image = "{image}"\nworkdir = "{workdir}"\n',
        "environment/docker-compose.yaml": json.dumps({"services": {"main": main}}),
        "tests/test.sh": f"#!/bin/bash\nif {test}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
