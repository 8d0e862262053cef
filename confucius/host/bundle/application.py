"""`app.pex`: the pinned dependencies, which are cached, and our source, which is added to a copy of them."""

import hashlib
import json
import logging
import shutil
import sys
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

from confucius import unpack
from confucius.host.bundle import inputs, reexports
from confucius.host.bundle.cache import cached, digest
from confucius.host.bundle.environment import environment
from confucius.host.bundle.programs import compile_bytecode, run

PEX = "app.pex"
# The files that hold the hash under which PEX's own bootstrap caches an application.
STAMPED = ("PEX-INFO", "__main__.py", "__pex__/__init__.py")
# botocore describes some 400 services. These serve models or credentials.
AWS_SERVICES = {"bedrock", "bedrock-runtime", "signin", "sso", "sso-oidc", "sts"}
# Wheels for the bundled glibc, 2.28, or an older one.
PLATFORMS = ["manylinux2014_x86_64", *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 29))]


def dependencies() -> Path:
    """A cached folder with the PEX less our source, its `stamped/` files, and its packages in `site/`."""
    recipe = (inputs.root() / "requirements.txt", *map(Path, (__file__, unpack.__file__, reexports.__file__)))
    return cached("dependencies", digest(environment().name, *recipe), _make_dependencies)


def make_pex(pex: Path, source: Path) -> None:
    """Write the whole PEX. `source` gets our files and their bytecode, as they are in it."""
    base = dependencies()
    for name, path in inputs.sources().items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, source / name)
    compile_bytecode(environment() / "prefix", source)
    unpack.open_to_all(source)
    ours = _files(source)
    old_hash = json.loads((base / "stamped/PEX-INFO").read_bytes())["pex_hash"]
    new_hash = hashlib.sha1(digest(base.name, *ours, *ours.values()).encode()).hexdigest()
    shutil.copyfile(base / PEX, pex)
    with ZipFile(pex, "a") as archive:
        for name, path in _files(base / "stamped").items():
            _add(archive, name, path.read_bytes().replace(old_hash.encode(), new_hash.encode()))
        for name, path in ours.items():
            _add(archive, name, path.read_bytes())
    pex.chmod(0o755)


def _make_dependencies(folder: Path) -> None:
    logging.getLogger(__name__).info("Building %s's dependencies (once for these pins)", PEX)
    prefix, work = environment() / "prefix", folder / "work"
    run(
        "download the bundle's packages",
        *(sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:"),
        "--python-version=3.12",
        *(f"--platform={platform}" for platform in PLATFORMS),
        *("--requirement", inputs.root() / "requirements.txt", "--dest", work / "wheels"),
    )
    run(
        "build the PEX",
        *(sys.executable, "-m", "pex", "--python", prefix / "bin/python"),
        "--python-shebang=/usr/bin/env python3",
        *("--pre-resolved-dists", work / "wheels", "--layout=loose", "-m", "scripts.run_swebench"),
        *("--requirement", inputs.root() / "requirements.txt", "-o", work / "loose"),
        environment={"PEX_ROOT": str(work / "root"), "PYTHONDONTWRITEBYTECODE": "1"},
    )
    loose = work / "loose"
    (loose / "pex").unlink()  # A link to __main__.py that only this layout has.
    for name, path in _files(loose / ".deps").items():
        if _is_unused(name.split("/")[1:]):
            path.unlink()
    for sdk in reexports.SDKS:
        [package] = loose.glob(f".deps/*/{sdk}")
        reexports.defer_reexports(package)
    compile_bytecode(prefix, loose / ".deps")
    with (folder / PEX).open("wb") as file:
        file.write(b"#!/usr/bin/env python3\n")
        with ZipFile(file, "w") as archive:
            for name, path in _files(loose).items():
                if name in STAMPED:
                    (folder / "stamped" / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, folder / "stamped" / name)
                else:
                    _add(archive, name, path.read_bytes())
    unpack.extract_packages(folder / PEX, folder / "site")
    unpack.open_to_all(folder / "site")
    shutil.rmtree(work)


def _is_unused(parts: list[str]) -> bool:
    if parts[:2] in (["botocore", "data"], ["boto3", "data"]) and len(parts) > 3:
        return parts[2] not in AWS_SERVICES or parts[-1].startswith("examples")
    return "tests" in parts or parts[-1].endswith((".pyi", ".c", ".h", ".rst"))


def _files(folder: Path) -> dict[str, Path]:
    return {str(path.relative_to(folder)): path for path in sorted(folder.rglob("*")) if path.is_file()}


def _add(archive: ZipFile, name: str, data: bytes) -> None:
    """Add a file with no date, so that the same source gives the same PEX."""
    entry = ZipInfo(name)
    entry.external_attr = 0o100644 << 16
    archive.writestr(entry, data, ZIP_DEFLATED)
