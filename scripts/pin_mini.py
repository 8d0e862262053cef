"""Renews the lock of mini-swe-agent, for the version that its agent file names. `pin.sh --upgrade` runs it."""

import hashlib
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from confucius.host.agents.programs.packages import WHEELS

FILE = Path(__file__).parents[1] / "confucius/host/agents/programs/mini-swe-agent.toml"
RESOLVE = "uv pip compile - -q --no-header --no-annotate --python-version 3.12 --python-platform x86_64-manylinux_2_28"

package = tomllib.loads(FILE.read_text())["package"]
with tempfile.TemporaryDirectory() as scratch:
    # Half of its size, and only its own benchmark runner imports it.
    (unused := Path(scratch, "unused.txt")).write_text("datasets")
    command = [*RESOLVE.split(), "--no-python-downloads", "--excludes", str(unused)]
    pins = subprocess.check_output(
        command, input=f"{package['pypi']}=={package['version']}", text=True
    ).split()
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "-q", "--no-deps", *WHEELS, "-d", scratch, *pins],
        check=True,
    )
    lines = [
        f"{'=='.join(wheel.name.split('-')[:2])} --hash=sha256:{hashlib.sha256(wheel.read_bytes()).hexdigest()}\n"
        for wheel in sorted(Path(scratch).glob("*.whl"))
    ]
FILE.with_name(package["lock"]).write_text("".join(["# Written by scripts/pin.sh\n", *lines]))
