"""Turns an image from anywhere into a folder, keeping what Apptainer itself forgets of its configuration."""

import json
import logging
import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines.apptainer import cache, inside, storage
from confucius.host.engines.apptainer.programs import ISOLATED, attempt, last_words, remove_tree, run
from confucius.host.engines.box import is_root
from confucius.host.engines.disk import LOCAL_DISK
from confucius.host.engines.names import ARCHIVE, Reference, archived_config, fingerprint, path_of
from confucius.host.engines.registries import pull_failure

log = logging.getLogger(__name__)

# Apptainer reports no progress, so a registry that has gone quiet is found out only by this.
PULL_SECONDS = 2 * 3600.0

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_AS_NOBODY = ("unshare", "--map-user=65534", "--map-group=65534")
_APPTAINERS_OWN = re.compile(r"(APPTAINER|SINGULARITY)_\w*|PS1|PROMPT_COMMAND|PWD|HOME|SHLVL|_")


def bring(name: str, mirror: str) -> bool:
    """Unpacks the image on this machine, and says whether it was this call that put it in the cache."""
    folder = storage.copies_folder() / (key := storage.key_of(name))
    with _writing(name, folder.parent, LOCAL_DISK), storage.making(folder) as partial:
        if not partial:
            return False
        storage.every_image()  # which removes the snapshots of an earlier copy
        os.close(storage.hold(key))  # as just used, it is the last to make way
        with _writing(name, cache.folder(), "CONFUCIUS_IMAGE_CACHE"), cache.claim(key) as is_new:
            if not is_new:
                cache.unpack(key, partial)
                return False
            with _writing(name, folder.parent, LOCAL_DISK):
                (scratch := partial / "scratch").mkdir()
                config, digest = _unpack(name, mirror, partial / "root", scratch)
                remove_tree(scratch)
                _describe(name, folder, partial / "root", config, digest).save(partial)
            cache.pack(partial, key)
            return True


@contextmanager
def _writing(name: str, folder: Path, variable: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SetupError(
            f"Cannot keep {name} in {folder}: {error.strerror}. "
            f"Free some space there, or set {variable} to a folder that you can write."
        ) from None


def _unpack(name: str, mirror: str, root: Path, scratch: Path) -> tuple[bytes, str]:
    """Returns the image's description as Docker's JSON, and its digest in the registry."""
    if not (path := path_of(name)):
        reference = Reference.parse(name)
        source = reference.through(mirror)
        plain = ["--no-https"] if source != reference and mirror.startswith("http://") else []
        if said := _build(root, scratch, *plain, "--arch=amd64", f"docker://{source}"):
            raise pull_failure(name, said, "apptainer registry login")

        def blob(entry: dict[str, str]) -> bytes:
            return (scratch / "cache/blob/blobs" / entry["digest"].replace(":", "/")).read_bytes()

        manifest = json.loads((scratch / "cache/blob/index.json").read_bytes())["manifests"][-1]
        digest = f"{reference.registry}/{reference.path}@{manifest['digest']}"
        return blob(json.loads(blob(manifest))["config"]), digest
    is_archive = name.startswith(ARCHIVE)
    if is_archive:
        config = archived_config(path)
    else:
        config = json.dumps({"config": _sif_config(path), "files": fingerprint(path)}).encode()
    # By a link, since Apptainer takes a colon in an archive's path for the start of a tag.
    (scratch / "source").symlink_to(path.resolve())
    source_name = f"{ARCHIVE}{scratch / 'source'}" if is_archive else str(path.resolve())
    if not (is_archive or path.is_dir() or not attempt("apptainer", "sif", "header", path).returncode):
        raise SetupError(f"{path} is not a .sif file. If `docker save` made it, write {ARCHIVE}{path}.")
    if path.is_dir() and not os.geteuid():
        # In a user namespace, root could not read the private files of other owners.
        source_name = str(scratch / "copy")
        line = ("cp", "-a", "--no-preserve=ownership", path.resolve(), source_name)
        if (copied := subprocess.run(line, capture_output=True, errors="replace")).returncode:
            raise OSError(0, last_words(copied.stderr))
    if said := _build(root, scratch, "--disable-cache", source_name):
        if "no space left" in said.lower():
            raise InfrastructureError(f"Apptainer could not unpack {path}: {said}")
        raise SetupError(f"Apptainer cannot unpack {path}: {said}. Make the image again.")
    return config, ""


def _build(root: Path, scratch: Path, *arguments: str) -> str:
    """Why it failed, if it did. The user's variables hold the proxy and the logins."""
    environment = {**os.environ, "APPTAINER_TMPDIR": str(scratch), "APPTAINER_CACHEDIR": str(scratch)}
    environment.pop("APPTAINER_DISABLE_CACHE", None)
    *flags, source = arguments
    line: tuple[str, ...] = ("apptainer", "--quiet", "build", "--sandbox", *flags, str(root), source)
    if not source.startswith(("docker://", ARCHIVE)):
        line = (sys.executable, "-I", "-S", inside.__file__, ".", "alone", *line)
    elif not os.geteuid():
        # Apptainer restores owners unless the user outside its namespace is an ordinary one, whose logins it takes.
        environment.setdefault("APPTAINER_CONFIGDIR", os.path.expanduser("~root/.apptainer"))
        line = (*_AS_NOBODY, "unshare", "--map-root-user", "--mount", *line)
    done = attempt(*line, environment=environment, timeout=PULL_SECONDS)
    return last_words(done.stderr) if done.returncode else ""


def _sif_config(path: Path) -> dict[str, Any]:
    """A .sif file that was made from a Docker image has that image's configuration as one of its parts."""
    listing = "" if path.is_dir() else attempt("apptainer", "sif", "list", path).stdout
    for part in re.findall(r"^(\d+) .*JSON", listing, re.M):
        if "oci-config.json" in run(f"read {path}", "apptainer", "sif", "info", part, path):
            return dict(json.loads(run(f"read {path}", "apptainer", "sif", "dump", part, path)))
    return {}


def _describe(name: str, folder: Path, root: Path, whole: bytes, digest: str) -> storage.StoredImage:
    config = json.loads(whole).get("config") or {}
    if not is_root(user := config.get("User") or ""):
        log.warning("%s is meant to run as %s. Under Apptainer its commands run as root.", name, user)
    environment = dict(entry.partition("=")[::2] for entry in config.get("Env") or ())
    if not config or _has_own_variables(root):
        environment = _variables_under_apptainer(name, root)
    kind, *check = (config.get("Healthcheck") or {}).get("Test") or ["NONE"]
    return storage.StoredImage(
        name,
        storage.id_of(whole),
        [str(folder)],
        size_of(root),
        {"PATH": _PATH, "HOME": _home(root, user), **environment},
        config.get("WorkingDir") or "",
        config.get("Entrypoint") or [],
        ["/bin/sh", "-c", *check] if kind == "CMD-SHELL" else check,
        digest,
        config=config,
    )


def size_of(root: Path) -> int:
    return int(run("measure an image", "du", "-sk", root).split()[0]) << 10


def _has_own_variables(root: Path) -> bool:
    """As the %environment of a definition file gives."""
    scripts = root.glob(".singularity.d/env/9[01]-environment.sh")
    return any(re.search(rb"^\s*[^#\s]", script.read_bytes(), re.M) for script in scripts)


def _variables_under_apptainer(name: str, root: Path) -> dict[str, str]:
    done = attempt("apptainer", "--silent", "exec", *ISOLATED, "--pwd=/", root, "cat", "/proc/self/environ")
    if done.returncode:
        raise SetupError(
            f"Apptainer cannot run {name}: {last_words(done.stderr)}. Check that it is an image."
        )
    found = dict(entry.partition("=")[::2] for entry in done.stdout.split("\0") if entry)
    if libraries := found.pop("LD_LIBRARY_PATH", "").removesuffix("/.singularity.d/libs").rstrip(":"):
        found["LD_LIBRARY_PATH"] = libraries
    return {key: value for key, value in found.items() if not _APPTAINERS_OWN.fullmatch(key)}


def _home(root: Path, user: str) -> str:
    """That of the image's own user, whose tools are often installed there."""
    passwd, wanted = root / "etc/passwd", user.partition(":")[0] or "0"
    for line in passwd.read_text(errors="replace").splitlines() if passwd.is_file() else ():
        if len(fields := line.split(":")) > 5 and wanted in (fields[0], fields[2]):
            return fields[5]
    return "/"
