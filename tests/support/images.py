"""Images made without a registry. Each function returns a name, and builds only when its inputs are new.

Under an engine other than Docker they are archives, and need no Docker.
"""

import asyncio
import fcntl
import functools
import hashlib
import io
import json
import os
import shlex
import shutil
import ssl
import subprocess
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path

import docker
import pytest

from confucius.host import engines
from confucius.host.engines.names import path_of
from tests.support import archives

SHARED = Path(__file__).resolve().parents[2].parent / "shared" / "data" / "swebench"
LOCKS = Path.home() / ".cache/confucius/test-images"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
TESTBED_ENV = "/opt/miniconda3/envs/testbed"

# `add` subtracts. `sh run_tests.sh` needs python3; `sh check.sh` runs on any image.
BUGGY_REPOSITORY = {
    ".gitignore": "__pycache__/\n",
    "calc.py": "def add(a, b):\n    return a - b\n\n\ndef double(a):\n    return 2 * a\n",
    "tests/__init__.py": "",
    "tests/test_calc.py": (
        "import unittest\n\nimport calc\n\n\nclass CalcTest(unittest.TestCase):\n"
        "    def test_add(self):\n        self.assertEqual(calc.add(2, 3), 5)\n\n"
        "    def test_double(self):\n        self.assertEqual(calc.double(2), 4)\n"
    ),
    "run_tests.sh": "python3 -m unittest -v tests.test_calc\n",
    "check.sh": "grep -q 'a + b' calc.py\n",
}
FIX_COMMAND = "sed -i 's/a - b/a + b/' calc.py"

# What real images have and a folder of ours cannot, for `archives.add`. Podman without root maps ids below 65,536.
UNTIDY = (
    ("var/untidy/", 0o755, 0, 0),
    ("var/untidy/shadow", 0o640, 0, 42, "secret\n"),
    ("var/untidy/setuid", 0o4755, 1, 1, "#!/bin/sh\n"),
    ("var/untidy/setgid/", 0o2775, 0, 50),
    ("var/untidy/home/", 0o700, 1000, 1000),
    ("var/untidy/home/notes", 0o600, 1000, 1000, "notes\n"),
    ("var/untidy/linked", 0o600, 1000, 1000, "=var/untidy/home/notes"),
    ("var/untidy/shut/", 0o000, 100, 65534),
    ("var/untidy/shut/unreadable", 0o000, 100, 65534, "shut\n"),
)

_COMMITTER = {
    f"GIT_{role}_{key}": value
    for role in ("AUTHOR", "COMMITTER")
    for key, value in {"NAME": "setup", "EMAIL": "setup@localhost", "DATE": "2024-01-01T00:00:00Z"}.items()
}
# Enough of conda for what images and eval scripts ask of it.
_CONDA = """conda() {
    [ "$1" = activate ] || return 0
    export CONDA_DEFAULT_ENV="$2" CONDA_PREFIX="/opt/miniconda3/envs/$2"
    export PATH="$CONDA_PREFIX/bin:$PATH"
}
"""


def unavailable(reason):
    """A missing part skips on a developer's machine and fails in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@functools.cache
def engine():
    try:
        client = docker.from_env(timeout=600)
        client.ping()
    except (docker.errors.DockerException, OSError) as error:
        unavailable(f"No Docker engine answers: {error}")
    return client


def on_docker():
    return os.environ.get("CONFUCIUS_ENGINE", "docker") == "docker"


def shared(name):
    """A file of the shared SWE-bench samples."""
    if not (SHARED / name).exists():
        pytest.skip(f"../shared/data/swebench/{name} is not on this machine")
    return SHARED / name


def recipes():
    return json.loads(shared("recipes.json").read_text())


def bare():
    """Busybox alone: no libc, bash, git or CA store."""
    busybox = _installed(shutil.which("busybox"), "busybox-static")

    def fill(root):
        for folder in ("bin", "etc", "root", "tmp", "usr/bin"):
            (root / folder).mkdir(parents=True)
        (root / "tmp").chmod(0o1777)
        shutil.copy(busybox, root / "bin/busybox")
        for applet in set(_call(busybox, "--list").split()) - {"busybox"}:
            (root / "bin" / applet).symlink_to("busybox")
        (root / "usr/bin/env").symlink_to("/bin/busybox")
        (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n")
        (root / "etc/group").write_text("root:x:0:\nnogroup:x:65534:\n")

    return _once("bare", [busybox.read_bytes(), UNTIDY], lambda tag: _import(tag, fill, UNTIDY))


def musl():
    """Like Alpine: busybox, and musl's loader where glibc's would be."""
    loader = _installed("/lib/ld-musl-x86_64.so.1", "musl")
    files = {"/lib/ld-musl-x86_64.so.1": loader.read_bytes(), "/etc/alpine-release": "3.19.0\n"}
    return derive(bare(), files=files, name="musl")


def debian():
    """Debian 12 with bash, git, python3 and procps."""
    return _untidy("debian", _tidy_debian()) if on_docker() else _exported("debian")


def _untidy(name, base):
    """The last layer, so that a change to UNTIDY builds nothing slow again."""
    return _once(name, [base, UNTIDY], lambda tag: _layer(tag, base, lambda _: None, entries=UNTIDY))


def _tidy_debian():
    arguments = ["--variant=minbase", "--include=git,python3,procps", "bookworm"]

    def fill(root):
        debootstrap = _installed(shutil.which("debootstrap", path=PATH), "debootstrap")
        if os.geteuid():
            unavailable("debootstrap needs root")
        # Most of its time goes on syncing files that are about to be archived.
        (root / "etc/dpkg/dpkg.cfg.d").mkdir(parents=True)
        (root / "etc/dpkg/dpkg.cfg.d/no-sync").write_text("force-unsafe-io\n")
        _call(debootstrap, *arguments, root)
        for folder in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(root / folder)

    return _once("debian", arguments, lambda tag: _import(tag, fill))


def derive(base, *, files=None, repository=None, sources=None, run=None, name="derived", **config):
    """`base` plus one layer.

    files: absolute path -> text or bytes; one that starts with `#!` is executable.
    repository: where to put a git repository of `sources`, or of BUGGY_REPOSITORY. The image needs no git.
    run: a script for `sh -e`, run last, as root, offline.
    config: env (a dict), entrypoint (a list), workdir, user, healthcheck.
    """
    files = files or {}
    sources = (sources or BUGGY_REPOSITORY) if repository else {}

    def fill(root):
        _write(root, files)
        if repository:
            folder = root / repository.lstrip("/")
            _write(folder, sources)
            environment = {**os.environ, **_COMMITTER, "GIT_CONFIG_GLOBAL": os.devnull}
            script = "git init -q -b main --template= . && git add -Af && git commit -qm Start"
            _call("sh", "-c", script, cwd=folder, env=environment)

    key = [base, files, repository, sources, run, config]
    return _once(name, key, lambda tag: _layer(tag, base, fill, run, **config))


def buggy(base=None, repository="/testbed"):
    """An image, Debian by default, that holds BUGGY_REPOSITORY."""
    return derive(base or debian(), repository=repository, workdir=repository, name="buggy")


def task_image(instance_id):
    """A shared task in the official layout: only /root/.bashrc activates its Python. HEAD~1 is the base."""
    if not on_docker():
        return _exported(instance_id)
    recipe = recipes()[instance_id]
    base = _conda_image(recipe["python"])
    project = recipe["pypi_project"]
    script = f"""
        export PATH={TESTBED_ENV}/bin:$PATH
        python -m pip install -q --no-deps {shlex.join(recipe["pip_requirements"])}
        cd /tmp
        python -m pip download -q --no-deps --no-build-isolation --no-binary {project} \\
            {project}=={recipe["pypi_version"]}
        echo '{recipe["sdist_sha256"]}  {recipe["sdist"]}' | sha256sum -c
        mkdir /testbed && cd /testbed
        tar -xf /tmp/{recipe["sdist"]} --strip-components=1 --no-same-owner
        printf '%s\\n' __pycache__/ '*.egg-info/' .pytest_cache/ >> .gitignore
        chmod -R 777 .
        git -c init.defaultBranch=main init -q && git config gc.auto 0 && git config core.looseCompression 0
        git add -A && git commit -qm Release
        {recipe["install_command"]}
        git commit -qam SWE-bench --allow-empty
        git -c pack.window=0 -c pack.compression=1 gc -q
        git config --unset gc.auto && git config --unset core.looseCompression
        rm -rf /tmp/*
    """
    script_env = {**_COMMITTER, **recipe["install_env"], "PIP_NO_CACHE_DIR": "1", "LANG": "C.UTF-8"}

    def build(tag):
        pip = {
            key: value for key, value in os.environ.items() if key.lower().endswith(("_proxy", "index_url"))
        }
        authorities = ssl.get_default_verify_paths().cafile
        files = {"/tmp/ca.pem": Path(authorities).read_bytes()} if authorities else {}
        pip |= {"PIP_CERT": "/tmp/ca.pem" if files else "", "PIP_DEFAULT_TIMEOUT": "180"}
        fill = functools.partial(_write, files=files)
        _layer(tag, base, fill, script, script_env=script_env | pip, network="host", workdir="/testbed")

    return _untidy(name := instance_id.lower(), _once(name, [base, script, script_env], build))


def _conda_image(python):
    """The layer that all tasks on one Python share."""
    base, specs = _tidy_debian(), [f"python={python}", "pip<25"]
    files = {
        "/opt/miniconda3/etc/profile.d/conda.sh": _CONDA,
        "/opt/miniconda3/bin/activate": _CONDA + '[ -z "${1-}" ] || conda activate "$1"\n',
        "/root/.bashrc": "source /opt/miniconda3/etc/profile.d/conda.sh && conda activate testbed\n",
    }

    async def install(prefix):
        import rattler

        records = await rattler.solve(
            ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False, alternative_target_prefix=TESTBED_ENV)

    def fill(root):
        prefix = root / TESTBED_ENV.lstrip("/")
        asyncio.run(install(prefix))
        for folder in ("include", "man", "share/man", "share/doc"):
            shutil.rmtree(prefix / folder, ignore_errors=True)
        for archive in prefix.rglob("*.a"):
            archive.unlink()
        _write(root, files)
        # As in the official images, the Python on PATH is not the project's.
        (root / "opt/miniconda3/bin/python").symlink_to("/usr/bin/python3")

    env = {"PATH": f"/opt/miniconda3/bin:{PATH}", "LANG": "C.UTF-8"}
    return _once(f"python{python}", [base, specs, files, env], lambda tag: _layer(tag, base, fill, env=env))


def _once(name, inputs, build):
    digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]
    tag = f"confucius-test/{name}:{digest}"
    LOCKS.mkdir(parents=True, exist_ok=True)
    with (LOCKS / f"{digest}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not on_docker():
            if not (_archive_of(tag).exists() or engines.choose().present(tag)):
                build(tag)
            return tag if engines.choose().present(tag) else _exported(_archive_of(tag).stem)
        try:
            engine().api.inspect_image(tag)
        except docker.errors.ImageNotFound:
            build(tag)
    return tag


def _archive_of(tag):
    return archives.FOLDER / f"{tag.rpartition('/')[2].replace(':', '-')}.tar"


def _exported(name):
    if not (path := archives.FOLDER / f"{name}.tar").exists():
        unavailable(f"There is no {path}. Make it where Docker runs: python -m tests.support.archives")
    engines.choose().pull(image := f"docker-archive:{path}")
    return image


@contextmanager
def _archive(fill, entries=()):
    with tempfile.TemporaryDirectory(prefix="image-") as folder, tempfile.TemporaryFile() as archive:
        root = Path(folder)
        root.chmod(0o755)
        fill(root)
        if (root / "tmp").exists():
            (root / "tmp").chmod(0o1777)
        if names := sorted(os.listdir(root)):
            subprocess.run(
                ["tar", "-c", "--owner=0", "--group=0", *names], cwd=root, stdout=archive, check=True
            )
        else:
            archive.write(io.DEFAULT_BUFFER_SIZE * tarfile.NUL)
        archive.seek(0)
        with tarfile.open(fileobj=archive, mode="a") as tar:
            archives.add(tar, entries)
        archive.seek(0)
        yield archive


def _import(tag, fill, entries=()):
    repository, version = tag.split(":")
    with _archive(fill, entries) as archive:
        if not on_docker():
            return archives.write(
                _archive_of(tag), archive.read(), {"Env": [f"PATH={PATH}"], "Cmd": ["/bin/sh"]}
            )
        changes = [f"ENV PATH={PATH}", 'CMD ["/bin/sh"]']
        engine().api.import_image_from_data(archive, repository, version, changes=changes)


def _layer(tag, base, fill, script=None, *, script_env=None, network="none", env=None, entries=(), **config):
    if not (on_docker() or path_of(base)):
        unavailable("Only Docker builds on an image that a script has made")
    settings = (
        engine().api.inspect_image(base)["Config"] if on_docker() else archives.settings_of(path_of(base))
    )
    names = {
        "entrypoint": "Entrypoint",
        "workdir": "WorkingDir",
        "user": "User",
        "healthcheck": "Healthcheck",
    }
    settings |= {names[key]: value for key, value in config.items()}
    variables = dict(entry.split("=", 1) for entry in settings["Env"]) | (env or {})
    settings["Env"] = [f"{key}={value}" for key, value in variables.items()]
    if "entrypoint" in config:
        settings["Cmd"] = []
    if not on_docker():
        with _archive(fill, entries) as archive:
            # An archive that lacks what the script does must never pass for the image.
            path = _archive_of(tag + "-before" * bool(script))
            image = archives.write(path, archive.read(), settings, path_of(base))
        return script and _run_script(tag, image, script, script_env)
    # A commit keeps whatever the container set, so the script's needs go through exec.
    container = engine().containers.create(base, ["3600"], entrypoint=["sleep"], network_mode=network)
    try:
        with _archive(fill, entries) as archive:
            container.put_archive("/", archive)
        if script:
            container.start()
            status, output = container.exec_run(["sh", "-ec", script], environment=script_env, user="0")
            assert status == 0, f"Building {tag} failed:\n{output.decode(errors='replace')[-4000:]}"
            container.kill()
        settings["Entrypoint"] = settings.get("Entrypoint") or []
        container.commit(*tag.split(":"), conf=settings)
    finally:
        container.remove(force=True)


def _run_script(tag, image, script, environment):
    engines.choose().pull(image)
    base = engines.choose().required(image).id
    path_of(image).unlink()
    with engines.choose().box(base) as box:
        done = box.exec(["sh", "-ec", script], environment=environment, user="0")
        assert done.exit_code == 0, f"Building {tag} failed:\n{done.output[-4000:]}"
        box.snapshot(tag)


def _write(root, files):
    for name, content in files.items():
        data = content.encode() if isinstance(content, str) else content
        path = root / name.lstrip("/")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
        path.chmod(0o755 if data.startswith((b"#!", b"\x7fELF")) else 0o644)


def _installed(path, package):
    if not path or not os.path.exists(path):
        unavailable(f"Debian's package {package} is not installed")
    return Path(path)


def _call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command[0]} failed:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
    return done.stdout
