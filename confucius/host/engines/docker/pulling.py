"""Getting an image into the engine, from a registry or from an archive."""

import io
import json
import os
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from docker.auth import get_config_header, resolve_repository_name
from docker.errors import APIError, InvalidRepository, NotFound

from confucius.errors import InfrastructureError, SetupError
from confucius.host.engines.docker.client import Connection, explain
from confucius.host.engines.names import ARCHIVE, Reference, archived_config, fingerprint, path_of
from confucius.host.engines.registries import pull_failure

# A pull reports all the time, except while it waits its turn behind other pulls' layers.
PULL_SILENCE = 900.0
PLATFORM = "linux/amd64"  # the bundle's, whatever the machine's is


def local_name(image: str) -> str:
    """What the engine knows `image` by."""
    if image.startswith(ARCHIVE) and (path := path_of(image)):
        return f"confucius-archive:{fingerprint(path)}"
    return image


def pull(api: Connection, image: str, mirror: str) -> None:
    """With the logins of `docker login`."""
    if path := path_of(image):
        return _load(api, path, local_name(image))
    try:
        resolve_repository_name(image)
    except InvalidRepository as error:
        raise SetupError(f"{image!r} is not an image's name: {error}. Correct the task.") from None
    wanted = Reference.parse(image)
    source = wanted.through(mirror)
    _download(api, f"{source.registry}/{source.path}", source.version[1:])
    if source != wanted:
        with api.errors(f"name the image {image}"), suppress(NotFound):  # another thread got there first
            # In full, since to Podman a short name already means the mirror's image.
            api.client().tag(str(source), f"{wanted.registry}/{wanted.path}", wanted.version[1:])
            api.client().remove_image(str(source))


def _download(api: Connection, repository: str, tag: str) -> None:
    with api.errors(f"pull {repository}:{tag}"):
        failure = _pull_errors(api.client(), repository, tag)
    if failure:
        raise pull_failure(f"{repository}:{tag}", failure, "docker login")


def _pull_errors(api: Any, repository: str, tag: str) -> str:
    """The SDK's own pull has no timeout, and the engine waits for ever on a registry that has gone quiet."""
    api.reload_config()  # the user may have logged in since
    login = get_config_header(api, resolve_repository_name(repository)[0])
    with api.post(
        f"{api.base_url}/v{api.api_version}/images/create",
        params={"fromImage": repository, "tag": tag, "platform": PLATFORM},
        headers={"X-Registry-Auth": login} if login else {},
        stream=True,
        timeout=PULL_SILENCE,
    ) as response:
        try:
            updates = map(json.loads, filter(None, response.iter_lines()))
            # A pull that fails midway still has status 200.
            problems = (update.get("errorDetail", {}) if response.ok else update for update in updates)
            said = "".join(problem.get("message", "") for problem in problems)
        except ValueError:
            said = "the engine's answer is not JSON"
        return said or ("" if response.ok else f"the engine answered {response.status_code}")


def _load(api: Connection, path: Path, name: str) -> None:
    archived_config(path)
    with api.errors(f"load {path}"):
        try:
            updates = list(api.client().load_image(_renamed(path, name)))
            said = "".join(update.get("errorDetail", {}).get("message", "") for update in updates)
        except APIError as error:
            said = explain(error)
    if said:
        failure = pull_failure(str(path), said, "docker login")
        raise (
            failure if isinstance(failure, SetupError) else InfrastructureError(f"Cannot load {path}: {said}")
        )


def _renamed(path: Path, name: str) -> Iterator[bytes]:
    """The archive with `name` as its only name. Its own may be that of another task's image, or the user's."""
    with tarfile.open(path) as archive:
        for member in archive:
            if (entry := os.path.normpath(member.name)) in ("index.json", "oci-layout", "repositories"):
                continue
            file = archive.extractfile(member) if member.isfile() else None
            if file and entry == "manifest.json":
                manifest = json.dumps([{**json.load(file)[0], "RepoTags": [name]}]).encode()
                member.size, file = len(manifest), io.BytesIO(manifest)
            yield member.tobuf(tarfile.GNU_FORMAT)
            while file and (chunk := file.read(1 << 20)):
                yield chunk
            if padding := -member.size % tarfile.BLOCKSIZE:
                yield bytes(padding)
    yield bytes(2 * tarfile.BLOCKSIZE)
