"""Datasets on the Hugging Face hub. Its client's own variables apply: HF_TOKEN, HF_ENDPOINT, HF_HOME."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, Self

from confucius.errors import SetupError
from confucius.host.tasks.row_files import read_rows
from confucius.host.tasks.rows import Row, brief

PREFIX = "hf:"


@dataclass(frozen=True)
class Download:
    """The files of one split, as they were at one commit."""

    repository: str
    root: Path
    files: list[Path]

    @property
    def revision(self) -> str:
        return self.root.name

    def rows(self) -> Iterator[Row]:
        for path in self.files:
            yield from read_rows(path, f"{self.repository}/{path.relative_to(self.root)}")


@dataclass(frozen=True)
class Address:
    """owner/name[/files][@revision][:config[:split]], where `files` is a path or a glob."""

    repository: str
    files: str = ""
    revision: str = ""
    config: str = ""
    split: str = ""

    @classmethod
    def parse(cls, text: str) -> Self:
        revision = re.search(r"@([^:]*)", text)
        if revision and not revision[1]:
            raise SetupError(f"{brief(text)} has nothing after its @. Give a commit, a tag or a branch.")
        path, config, split = [*re.sub(r"@[^:]*", "", text, count=1).split(":", 2), "", ""][:3]
        parts = path.split("/")
        return cls("/".join(parts[:2]), "/".join(parts[2:]), revision[1] if revision else "", config, split)


def fetch(address: Address) -> Download:
    """A copy in the cache serves when the hub cannot be reached."""
    try:
        snapshot = _download(address)
    except SetupError:
        raise
    except Exception as error:  # the client lets its HTTP library's errors through, and has changed library
        cause = str(error).strip().split("\n")[0].rstrip(".") or type(error).__name__
        name = "@".join(filter(None, (address.repository, address.revision)))
        raise SetupError(
            f"Cannot get {name} from the Hugging Face hub: {cause}. "
            "Check the name, the network and HF_TOKEN, or give a file of its rows."
        ) from None
    if not snapshot.files and address.files:
        raise SetupError(f"{address.repository} has no file {address.files}. Check its path on the hub.")
    if not snapshot.files:
        raise SetupError(
            f"{address.repository} has no files for split {address.split or 'test or train'}. "
            f"Name another, as {PREFIX}OWNER/NAME:CONFIG:SPLIT, or its files, as {PREFIX}OWNER/NAME/PATH."
        )
    return snapshot


def _download(address: Address) -> Download:
    from huggingface_hub import snapshot_download
    from huggingface_hub.repocard import metadata_load

    repository = address.repository

    def snapshot(patterns: list[str], revision: str) -> Download:
        # The client reads the first two once, on import.
        where: dict[str, Any] = {
            "endpoint": os.environ.get("HF_ENDPOINT"),
            "cache_dir": os.environ.get("HF_HUB_CACHE"),
            "revision": revision or None,
        }
        root = Path(snapshot_download(repository, repo_type="dataset", allow_patterns=patterns, **where))
        files = sorted(filter(Path.is_file, root.rglob("*")))
        wanted = [path for path in files if any(fnmatch(str(path.relative_to(root)), p) for p in patterns)]
        return Download(repository, root, wanted)

    if address.files:
        return snapshot([address.files], address.revision)
    card = snapshot(["README.md"], address.revision)
    configs = (metadata_load(card.files[0]) or {}).get("configs") if card.files else None
    for split in [address.split] if address.split else ["test", "train"]:
        patterns = _patterns(
            repository, configs or [{"config_name": "default"}], address.config or "default", split
        )
        # The branch may move between the two requests.
        if patterns and (found := snapshot(patterns, card.revision)).files:
            return found
    return replace(card, files=[])


def _patterns(repository: str, configs: list[dict[str, Any]], config: str, split: str) -> list[str]:
    """Where the dataset's card says that a split's files are."""
    by_name = {entry.get("config_name"): entry for entry in configs}
    defaults = [entry for entry in configs if entry.get("default") or len(configs) == 1]
    chosen = by_name.get(config) or (defaults[0] if defaults and config == "default" else None)
    if chosen is None:
        raise SetupError(f"{repository} has no config {config}. Use one of: {', '.join(map(str, by_name))}.")
    if not (files := chosen.get("data_files")):
        folder = f"{chosen['data_dir']}/" if chosen.get("data_dir") else "*"
        return [f"{folder}{split}[-./]*"]
    patterns: list[str] = []
    for entry in files if isinstance(files, list) else [files]:
        if isinstance(entry, str):
            patterns.append(entry)
        elif path := entry.get("path") if entry.get("split") == split else entry.get(split):
            patterns += path if isinstance(path, list) else [path]
    return patterns
