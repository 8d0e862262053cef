"""Trainers' packages, each installed once a machine in an environment of its own."""

import functools
import os
import subprocess
import sys

from uv import find_uv_bin

from confucius.host.bundle.cache import cached, digest
from tests.support.runs import CHECKOUT

OPENENV = ("openenv==0.10.0",)
# Pillow is for a processor.
TRL = ("-r", "benchmarks/training/requirements.txt", "pillow")
# It imports the last four without saying so.
VERL = ("verl==0.9.1", "TransferQueue==0.1.11", "torch==2.16.0", "cachetools", "fastapi", "pillow", "uvicorn")
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "GRADIO_ANALYTICS_ENABLED": "False",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "WANDB_MODE": "disabled",
}


def _uv(*arguments):
    environ = {**os.environ, "UV_SYSTEM_CERTS": "1"}
    subprocess.run([find_uv_bin(), "-q", *map(str, arguments)], cwd=CHECKOUT, env=environ, check=True)


@functools.cache
def python_with(packages):
    """A Python that has these packages, and what the `tokens` extra and the tests' helpers need."""

    def fill(prefix):
        _uv("venv", "--python", sys.executable, "--allow-existing", "--relocatable", prefix)
        ours = ("-r", "pyproject.toml", "--extra", "tokens", "pytest", "trustme", "uv")
        _uv("pip", "install", "--python", prefix / "bin/python", *ours, *packages)

    return cached("test-trainers", digest(*packages, CHECKOUT / "requirements.txt"), fill) / "bin/python"


def run_with(packages, module, *arguments, **options):
    """Runs a module of this checkout there."""
    command = [python_with(packages), "-m", module, *map(str, arguments)]
    return subprocess.run(command, cwd=CHECKOUT, env={**os.environ, **NO_TELEMETRY}, text=True, **options)


@functools.cache
def real_template(name):
    """A model's own chat template, from the copies that TRL ships."""
    folder = cached(
        "test-templates",
        "trl-1.20.0",
        lambda at: _uv("pip", "install", "--no-deps", "--target", at, "trl==1.20.0"),
    )
    return (folder / f"trl/chat_templates/{name}.jinja").read_text()
