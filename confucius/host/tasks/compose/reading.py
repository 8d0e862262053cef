"""From Compose's form to a `Compose`. A key is honoured, or has no effect on a container, or is refused."""

import graphlib
import ipaddress
import os
import posixpath
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, cast, get_args

from confucius.host.bundle.cache import digest
from confucius.host.engines.names import path_of
from confucius.host.engines.wiring import MOST_MEMBERS
from confucius.host.store.compose import (
    MAIN,
    Build,
    Command,
    Compose,
    Condition,
    Health,
    Mounted,
    Restart,
    Service,
)
from confucius.host.tasks.compose.values import Value, read_yaml
from confucius.host.tasks.fields import checked_image
from confucius.host.tasks.rows import brief
from confucius.host.testrun.folders import digest_of

_HONOURED = (
    *("image", "build", "platform", "profiles", "entrypoint", "command", "environment", "env_file", "user"),
    *("working_dir", "healthcheck", "depends_on", "links", "restart", "volumes", "tmpfs"),
    *("networks", "network_mode", "hostname", "container_name", "extra_hosts"),
    *("deploy", "mem_limit", "shm_size", "cpus", "pids_limit"),
)
# No port is published, since rollouts would fight over it. The others bear on nothing that a test can see.
_NO_EFFECT = (
    *(
        "ports",
        "expose",
        "labels",
        "annotations",
        "logging",
        "attach",
        "develop",
        "pull_policy",
        "init",
        "tty",
    ),
    *("stdin_open", "stop_signal", "stop_grace_period", "mem_reservation", "cpu_shares"),
)
_FORBIDDEN = {
    key: what
    for what, keys in {
        "more privileges": "privileged cap_add security_opt sysctls group_add runtime oom_kill_disable",
        "the host's devices": "devices device_cgroup_rules gpus",
        "another's namespaces": "pid ipc uts userns_mode cgroup cgroup_parent",
        "the engine's socket": "use_api_socket provider",
        "what is outside its rollout": "external external_links driver_opts volumes_from ssh",
    }.items()
    for key in keys.split()
}
_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_CONDITIONS = [f"service_{each}" for each in get_args(Condition)]


def read_file(
    path: Path,
    folder: Path,
    variables: Mapping[str, str],
    main: Mapping[str, Any],
    lent: Collection[str] = (),
) -> Compose:
    """`folder` is the task's. `main` has the image or the build of that service, unless the file says otherwise.

    A path in `lent` is no path of the host's, but the name of an empty folder.
    """
    top, reader = Value(None, str(path), variables), _Reader(folder, path.parent, lent)
    if (path.parent / ".env").is_file():
        variables = {**top.variables_in(reader.inside(top, ".env")), **variables}
    return reader.read(Value(read_yaml(reader.inside(top, path.name)), str(path), variables), main)


def read_services(services: Any, where: str) -> Compose:
    """A file's `services` alone, as a row or a program gives them. With no folder, they can name no path."""
    if isinstance(services, Mapping):  # a table's column has every row's services in each row
        services = {name: each for name, each in services.items() if each is not None}
    top = Value({"services": services}, where, {})
    for key, value in top["services"][MAIN].items():
        if value and key not in ("depends_on", "volumes", "networks"):
            raise value.error(f"{MAIN} is the agent's own container. Give this service another name.")
    return _Reader(None, Path(), ()).read(top, {})


@dataclass(frozen=True)
class _Reader:
    folder: Path | None
    base: Path  # where relative paths start
    lent: Collection[str]

    def read(self, top: Value, main: Mapping[str, Any]) -> Compose:
        top.only(("services", "volumes", "networks", "version", "name"))
        for _, volume in top["volumes"].items():
            volume.only(("name", "driver", "labels"), _FORBIDDEN)["driver"].choice("local")
        for _, network in top["networks"].items():
            network.only(("name", "driver", "labels", "internal", "attachable"), _FORBIDDEN)
            network["driver"].choice("bridge")
        active = {"", *top.variables.get("COMPOSE_PROFILES", "").split(",")}
        given = {
            name: value.only((*_HONOURED, *_NO_EFFECT), _FORBIDDEN)
            for name, value in {MAIN: top["services"][MAIN], **dict(top["services"].items())}.items()
            if name == MAIN or active.intersection([each.word() for each in value["profiles"].each()] or [""])
        }
        if len(given) > MOST_MEMBERS:
            raise top["services"].error(f"there are {len(given)}, and a task can have {MOST_MEMBERS}.")
        given[MAIN] = _over(main, given[MAIN])
        services = {name: self._service(name, value, given) for name, value in given.items()}
        try:
            graphlib.TopologicalSorter({name: each.after for name, each in services.items()}).prepare()
        except graphlib.CycleError as cycle:
            raise top["services"].error(
                f"{' waits for '.join(cycle.args[1][::-1])}. Break that circle."
            ) from None
        closed = tuple(name for name, network in top["networks"].items() if network["internal"].flag())
        return Compose(services, closed, self._mounted_files(top, services), str(self.folder or ""))

    def inside(self, value: Value, text: str) -> Path:
        """The path, with no link left in it."""
        path = Path(os.path.realpath(self.base / text))
        if not self.folder or text.startswith("~") or not path.is_relative_to(self.folder):
            raise value.refusal(f"the host's path {brief(text)}")
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise value.refusal(f"the host's socket or device {brief(text)}")
        return path

    def _service(self, name: str, value: Value, given: Mapping[str, Value]) -> Service:
        if not _NAME.fullmatch(name):
            raise value.error("a service's name has only letters, digits, dots, dashes and underscores.")
        value["platform"].choice("linux/amd64", "linux/x86_64", "linux")
        deploy = value["deploy"].only(("resources", "replicas", "labels"))
        deploy["replicas"].choice("1")
        resources = deploy["resources"].only(("limits", "reservations"))
        resources["reservations"].only(("cpus", "memory"), _FORBIDDEN)
        limits = resources["limits"].only(("cpus", "memory", "pids"))
        restart, _, most = value["restart"].word().replace("unless-stopped", "always").partition(":")
        image, build = self._image(name, value, given)
        return Service(
            image,
            build,
            _command(value["entrypoint"]),
            _command(value["command"]),
            self._environment(value),
            value["user"].word(),
            _target(value["working_dir"]) if value["working_dir"] else "",
            _health(value["healthcheck"]),
            _order(value, given),
            cast(Restart, replace(value["restart"], raw=restart).choice(*get_args(Restart))),
            int(replace(value["restart"], raw=most).number()),
            tuple(filter(None, (self._mounted(name, each) for each in value["volumes"].each()))),
            _tmpfs(value),
            _networks(name, value, given),
            _host_name(value["hostname"]),
            _hosts(value["extra_hosts"]),
            bool(value["ports"].raw or value["expose"].raw),
            limits["memory"].size() or value["mem_limit"].size(),
            value["shm_size"].size(),
            limits["cpus"].number() or value["cpus"].number(),
            int(limits["pids"].number() or value["pids_limit"].number()),
        )

    def _image(self, name: str, value: Value, given: Mapping[str, Value]) -> tuple[str, Build]:
        """A built image is named for what it is made from, so that no task can replace another's."""
        image = value["image"].word()
        builders = (
            each for each in given.values() if each["build"] and image and each["image"].word() == image
        )
        if builder := value if value["build"] else next(builders, None):
            build = self._build(builder["build"])
            assert self.folder
            recipe = ascii((build.dockerfile, build.target, sorted(build.args.items())))
            return f"confucius-task:{digest(digest_of(self.folder / build.context), recipe)}", build
        if not image and name != MAIN:
            raise value.error("it has no image. Give one.")
        image = image and checked_image(image, f"{value.file}, {value.key}.image", self.base)
        if (path := path_of(image)) and path.is_dir():
            self.inside(value["image"], str(path))
        return image, Build()

    def _build(self, value: Value) -> Build:
        build = value if value.is_table else replace(value, raw={"context": value.raw})
        build.only(
            ("context", "dockerfile", "target", "args", "labels", "tags", "pull", "cache_from"), _FORBIDDEN
        )
        context = self.inside(value, build["context"].word() or ".")
        dockerfile = self.inside(value, str(context / (build["dockerfile"].word() or "Dockerfile")))
        if not (dockerfile.is_file() and dockerfile.is_relative_to(context)):
            raise value.error(f"{dockerfile} is no file in its context. Add it, or give an image.")
        args = {name: build["args"].settled(text) for name, text in build["args"].pairs()}
        name = str(dockerfile.relative_to(context))
        return Build(self._stored(context), name, build["target"].word(), args)

    def _environment(self, value: Value) -> dict[str, str]:
        found: dict[str, str] = {}
        for each in value["env_file"].each():
            file = each.only(("path", "required")) if each.is_table else replace(each, raw={"path": each.raw})
            if (path := self.inside(each, file["path"].word())).is_file():
                found |= each.variables_in(path)
            elif file["required"].flag(True):
                raise each.error(f"there is no file {path}. Add it.")
        return found | dict(value["environment"].pairs())

    def _mounted(self, service: str, value: Value) -> Mounted | None:
        if value.is_table:
            value.only(("type", "source", "target", "read_only", "consistency", "bind", "volume"))
            value["bind"].only(("create_host_path", "selinux"))
            value["volume"].only(())
            if (kind := value["type"].choice("volume", "bind", "tmpfs")) == "tmpfs":
                return None
            source, target, writable = (
                value["source"].word(),
                _target(value["target"]),
                not value["read_only"].flag(),
            )
        else:
            parts = value.word().split(":", 2)
            source, end, options = ("", parts[0], "") if len(parts) == 1 else (*parts, "")[:3]
            for option in options.split(","):
                replace(value, raw=option).choice("rw", "ro", "z", "Z", "cached", "delegated", "consistent")
            kind, writable = (
                "bind" if source[:1] in tuple("./~") else "volume",
                "ro" not in options.split(","),
            )
            target = _target(value, end)
        if kind == "volume" and (not source or _NAME.fullmatch(source)):
            return Mounted("volume", source or f"{service}:{target}", target, writable)
        if source in self.lent:
            return Mounted("empty", source, target, writable)
        path = self.inside(value, source)
        return Mounted("path" if path.exists() else "empty", self._stored(path), target, writable)

    def _mounted_files(self, top: Value, services: Mapping[str, Service]) -> str:
        """Their digest. Each path gets a copy of its own, so a change to one could not show in another."""
        mounts = [one for each in services.values() for one in each.mounts if one.kind != "volume"]
        for outer in mounts:
            for inner in mounts:
                if Path(outer.source) in Path(inner.source).parents and (outer.writable or inner.writable):
                    raise top["services"].error(
                        f"{brief(inner.source)} is mounted on its own and as a part of {brief(outer.source)}. "
                        "Make both read-only, or mount only the folder."
                    )
        paths = sorted({each.source for each in mounts if each.kind == "path"})
        return digest(*(digest_of(Path(self.folder or "", path)) for path in paths)) if paths else ""

    def _stored(self, path: Path) -> str:
        return os.path.relpath(path, self.folder)


def _over(base: Mapping[str, Any], main: Value) -> Value:
    """An image that is ready is not built."""
    merged = {**base, **{key: value.raw for key, value in main.items() if value}}
    return replace(main, raw=merged | ({"build": None} if list(base) == ["image"] else {}))


def _command(value: Value) -> Command:
    if value.is_list:
        return tuple(each.text() for each in value.each())
    try:
        shlex.split(value.text())
    except ValueError:
        raise value.error(f"{brief(value.raw)} has a quote that is never closed. Close it.") from None
    return value.text() if value else None


def _health(value: Value) -> Health:
    times = ("interval", "timeout", "start_period", "start_interval")
    value.only(("test", "retries", "disable", *times))
    test = tuple(each.text() for each in value["test"].each())
    if value["disable"].flag():
        test = ("NONE",)
    elif test and not value["test"].is_list:
        test = ("CMD-SHELL", *test)
    if test and test[0] != "NONE" and (test[0] not in ("CMD", "CMD-SHELL") or not test[1:]):
        raise value["test"].error("as a list, it must be CMD or CMD-SHELL and then the command, or NONE.")
    return Health(
        test, retries=int(value["retries"].number()), **{each: value[each].seconds() for each in times}
    )


def _order(value: Value, given: Collection[str]) -> dict[str, Condition]:
    needs = value["depends_on"]
    wanted = {each.word().partition(":")[0]: replace(each, raw=None) for each in value["links"].each()}
    wanted |= (
        dict(needs.items())
        if needs.is_table
        else {each.word(): replace(each, raw=None) for each in needs.each()}
    )
    order = {}
    for name, how in wanted.items():
        how.only(("condition", "required", "restart"))
        if name in given:
            order[name] = cast(Condition, how["condition"].choice(*_CONDITIONS).removeprefix("service_"))
        elif how["required"].flag(True):
            raise how.error(f"there is no service {brief(name)}, or only in a profile. Add it.")
    if order.get(MAIN) == "completed_successfully":
        raise needs.error(f"{MAIN} runs until the rollout ends. Wait for it to start instead.")
    return order


def _networks(name: str, value: Value, given: Mapping[str, Value]) -> dict[str, tuple[str, ...]]:
    mode = value["network_mode"]
    if mode.word() == "host" or mode.word().startswith("container:"):
        raise mode.refusal("the host's network, or that of its other containers")
    if mode.choice("bridge", "default", "none") == "none":
        return {}
    links = (link.word().partition(":") for each in given.values() for link in each["links"].each())
    linked = [replace(value["links"], raw=alias) for other, _, alias in links if other == name]
    names = [value["container_name"], value["hostname"], *linked]
    on = value["networks"]
    tables = on.items() if on.is_table else [(each.word(), replace(each, raw=None)) for each in on.each()]
    return {
        network: tuple(filter(None, map(_host_name, (*names, *how.only(("aliases",))["aliases"].each()))))
        for network, how in tables or [("default", replace(on, raw=None))]
    }


def _host_name(value: Value) -> str:
    if (name := value.word()) and not _NAME.fullmatch(name):
        raise value.error(f"{brief(name)} is not a host's name. Use letters, digits, dots and dashes.")
    return name


def _hosts(value: Value) -> dict[str, str]:
    lines = (
        [f"{name}={each.word()}" for name, each in value.items()]
        if value.is_table
        else [each.word() for each in value.each()]
    )
    hosts = {}
    for line in lines:
        name, address, *_ = (*re.split("[=:]", line, maxsplit=1), "")
        if address == "host-gateway":
            raise value.refusal("the host's address")
        try:
            hosts[_host_name(replace(value, raw=name))] = str(ipaddress.ip_address(address.strip("[]")))
        except ValueError:
            raise value.error(f"{brief(line)} must be NAME:ADDRESS.") from None
    return hosts


def _tmpfs(value: Value) -> tuple[str, ...]:
    long = (
        each["target"] for each in value["volumes"].each() if each.is_table and each["type"].word() == "tmpfs"
    )
    return tuple(map(_target, (*value["tmpfs"].each(), *long)))


def _target(value: Value, text: str | None = None) -> str:
    path = value.word() if text is None else text
    if not path.startswith("/") or ":" in path:
        raise value.error(f"{brief(path)} must be a full path in the container, with no options.")
    return "/" + posixpath.normpath(path).lstrip("/")
