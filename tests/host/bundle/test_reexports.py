"""The bundle's SDKs, whose packages load what they re-export only when it is asked for."""

import json
import subprocess
import sys
from importlib import metadata
from pathlib import Path

import pytest

from confucius.host.bundle import reexports
from tests.support.bundle import runtime_of

PACKAGE = {
    "__init__.py": (
        '"""Words."""\nfrom __future__ import annotations\n'
        "from . import inner\nfrom .a import A, A as Other\nfrom .same import same\nfrom .stars import *\n"
        "from .a import A as _gone\nfrom .logs import set_up as _set_up\ndel _gone\n_set_up()\n"
    ),
    "a.py": "class A: ...",
    "same.py": "def same(): ...",
    "stars.py": "STAR = 1",
    "logs.py": "import os\ndef set_up(): os.environ['SET_UP'] = '1'",
    "inner/__init__.py": "from .b import B\nNAMES = list(globals())",
    "inner/b.py": "B = 2",
}
# Each public name of each package, with the name of its class or function.
NAMES = """
import importlib, json, pathlib, sys
found = {}
for sdk in sys.argv[1:]:
    top = pathlib.Path(importlib.import_module(sdk).__file__).parents[1]
    for file in sorted(top.glob(f"{sdk}/**/__init__.py")):
        if not {"_vendor", "_extras", "helpers"} & set(file.parts):  # these need other libraries
            package = importlib.import_module(".".join(file.parent.relative_to(top).parts))
            for name in dir(package):
                if name[0] != "_" and type(value := getattr(package, name)) is not type(sys):
                    is_named = type(value).__name__ in ("function", "type", "ModelMetaclass")
                    found[f"{package.__name__}.{name}"] = is_named and value.__name__
print(json.dumps(found))
"""


def output(python, path, program, *arguments):
    program = f"import sys; sys.path.insert(0, {str(path)!r})\n{program}"
    return subprocess.check_output([python, "-I", "-B", "-c", program, *arguments], text=True)


def test_a_package_gives_the_same_and_loads_only_what_is_asked_for(tmp_path):
    for name, text in PACKAGE.items():
        (tmp_path / "sdk" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "sdk" / name).write_text(text)
    reexports.defer_reexports(tmp_path / "sdk")
    program = """if 1:
        import os, sdk, sdk.same
        assert not {"sdk.a", "sdk.stars", "sdk.inner"} & sys.modules.keys()
        assert os.environ["SET_UP"] and sdk.__doc__ == "Words." and callable(sdk.same)
        assert sdk.A is sdk.Other is sdk.a.A and sdk.STAR == 1 and "B" in sdk.inner.NAMES
        assert not hasattr(sdk, "_gone") and not hasattr(sdk, "unknown")
        from sdk import *
        print(Other.__name__, STAR)
    """
    assert output(sys.executable, tmp_path, program) == "A 1\n"


@pytest.mark.release
@pytest.mark.parametrize("sdk", reexports.SDKS)
def test_the_bundles_sdk_has_every_name_of_the_published_one(bundle, sdk):
    runtime = runtime_of(bundle)
    assert (runtime / f"site/{sdk}-{metadata.version(sdk)}.dist-info").exists(), "Install requirements.txt."
    published = json.loads(output(sys.executable, Path("/nowhere"), NAMES, sdk))
    ours = json.loads(output(runtime / "bin/python", runtime / "site", NAMES, sdk))
    assert sum(map(bool, published.values())) > 500 and ours.items() ^ published.items() == set()


@pytest.mark.release
@pytest.mark.parametrize(
    ("client", "most"),
    [
        ("anthropic.Anthropic(api_key='x')", 2000),
        ("anthropic.AnthropicBedrock(api_key='x', aws_region='x')", 3000),
        ("anthropic.AnthropicVertex(access_token='x', region='x', project_id='x')", 3000),
        ("openai.OpenAI(api_key='x')", 700),
        ("openai.AzureOpenAI(api_key='x', api_version='x', base_url='http://127.0.0.1')", 700),
    ],
)
def test_a_client_loads_a_part_of_its_sdk(bundle, client, most):
    """If a new pin fails this, its `__init__.py` was left as it is: see `reexports._RENAMING`."""
    runtime, program = runtime_of(bundle), f"import {client.partition('.')[0]}; {client}"
    assert int(output(runtime / "bin/python", runtime / "site", f"{program}; print(len(sys.modules))")) < most
