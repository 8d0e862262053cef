import re
import tomllib
from importlib.metadata import requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from confucius.host.bundle import inputs
from confucius.host.bundle.programs import BUILD_TOOLS
from scripts import pin_conda

ROOT = Path(__file__).resolve().parents[3]
BUNDLED_PYTHON = {"python_version": "3.12", "python_full_version": "3.12.0", "extra": ""}


def pins(name):
    lines = (ROOT / name).read_text().splitlines()
    return [re.fullmatch(r"([a-z0-9-]+)==(\S+)(?: ; .*)?", line).groups() for line in lines]


def test_requirements_agree_with_pyproject():
    """If this fails, run scripts/pin.sh."""
    pinned = dict(pins("requirements.txt"))
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    waiting, needed = [Requirement(line) for line in wanted], set()
    while waiting:
        requirement = waiting.pop()
        if requirement.marker and not requirement.marker.evaluate(BUNDLED_PYTHON):
            continue
        name = canonicalize_name(requirement.name)
        assert pinned[name] in requirement.specifier, requirement
        if name not in needed:
            needed.add(name)
            waiting += map(Requirement, requires(name) or [])
    assert needed == set(pinned)


def test_tests_run_on_the_versions_that_are_bundled():
    constraints = pins("constraints.txt")
    assert set(pins("requirements.txt")) <= set(constraints)
    assert {"uv", *BUILD_TOOLS.values()} <= set(dict(constraints))


@pytest.mark.parametrize("lock", pin_conda.LOCKS, ids=lambda lock: lock.parent.name)
def test_every_conda_package_is_pinned_by_hash_and_names_no_host(lock):
    lines = lock.read_text().splitlines()[1:]
    wanted = [spec.split("=")[0] for spec in " ".join(pin_conda.LOCKS[lock]).split()]
    assert [line.split()[0] for line in lines] == sorted(wanted)
    for line in lines:
        assert re.fullmatch(r"[\w-]+ [\w.]+ \w+ (linux-64|noarch) \.(conda|tar\.bz2) [0-9a-f]{64}", line)


def test_the_pex_gets_no_host_code():
    names = inputs.sources()
    assert {"scripts/run_swebench.py", "confucius/settings.py", "confucius/unpack.py"} <= set(names)
    assert not [name for name in names if re.match("confucius/(host|cli)/|.*__pycache__", name)]


def test_scripts_links_to_the_launcher():
    assert (ROOT / "scripts/run_sbp.sh").readlink() == Path("../run_sbp.sh")
