"""Debian with a test runner. Put a repository on it with `derive`.

Copying this machine's toolchain is the quickest way. If it has none that can be copied, the image installs Debian's.
"""

import functools
import os
import shutil
import subprocess
from fnmatch import fnmatch
from importlib import metadata
from pathlib import Path

from tests.support import images

JEST = "jest@29.7.0"
# What Debian 12 needs, beyond images.debian(), to compile and link C.
GCC_PACKAGES = """
    gcc gcc-12 cpp-12 libgcc-12-dev libisl23 libmpc3 libmpfr6 libc6-dev linux-libc-dev make
    binutils binutils-x86-64-linux-gnu libbinutils libctf0 libctf-nobfd0 libjansson4
"""


@functools.cache
def go():
    """`go test` finds the standard library already compiled."""
    env = {"PATH": f"/usr/local/go/bin:{images.PATH}", "GOTOOLCHAIN": "local", "GOPROXY": "off"}
    warm = """mkdir /tmp/warm && cd /tmp/warm && export PATH=$PATH:/usr/local/go/bin
        go telemetry off || true
        printf 'module warm\\n' >go.mod
        printf 'package warm\\nimport "testing"\\nfunc TestWarm(t *testing.T) {}\\n' >warm_test.go
        go test . && rm -r /tmp/warm
    """
    if not (program := _portable("go")):
        return images.derive(_with_packages("golang-go"), run=warm, env=env, name="go")
    root = Path(_output(program, "env", "GOROOT")).resolve()

    def fill(folder):
        unused = shutil.ignore_patterns("testdata", "*_test.go", "api", "doc", "misc", "test")
        shutil.copytree(root, folder / "usr/local/go", ignore=unused)

    key = [images.debian(), (root / "VERSION").read_text(), warm, env]
    return images._once("go", key, lambda tag: images._layer(tag, images.debian(), fill, warm, env=env))


@functools.cache
def jest():
    """Jest is in /node_modules, where a repository in any folder finds it, and on PATH."""

    def fill(folder):
        _output(_program("npm"), "install", "--prefix", folder, "--no-save", "--no-audit", "--no-fund", JEST)

    env = {"PATH": f"/node_modules/.bin:{images.PATH}"}
    return images._once("jest", [node(), JEST], lambda tag: images._layer(tag, node(), fill, env=env))


def pytest():
    return python_with("pytest", "pluggy", "iniconfig", "packaging", "pygments")


@functools.cache
def python_with(*packages):
    """Debian's Python with the pure Python of these packages, from the environment that runs the tests."""
    site = "/usr/lib/python3/dist-packages"
    files = {
        f"{site}/{file}": file.read_binary()
        for name in packages
        for file in metadata.files(name)
        if file.suffix == ".py" or file.name == "METADATA"
    }
    return images.derive(
        images.debian(), files=files, run=f"python3 -m compileall -q {site}", name=packages[0]
    )


@functools.cache
def gcc():
    """gcc, libc's headers and make. Only a Debian 12 machine's own fit the image."""
    query, packages = "dpkg-query", GCC_PACKAGES.split()
    try:
        listed = _output(query, "--listfiles", *packages).splitlines()
    except (OSError, subprocess.CalledProcessError):
        listed = []
    if not listed or "bookworm" not in Path("/etc/os-release").read_text():
        return _with_packages("gcc", "libc6-dev", "make")
    unused = ("/usr/share/*", "*/lto1", "*lto-dump*", "*san.a", "*gold", "*dwp", "*gp-*", "*gprofng*")
    check = "cd /tmp && echo '#include <stdio.h>\nint main(void) {}' >c.c && make c && ./c && rm c c.c"

    def fill(folder):
        for path in (Path(line) for line in listed if line.startswith("/")):
            if path.is_file() and not any(fnmatch(path, pattern) for pattern in unused):
                # A real /lib in the layer would replace the base's link to /usr/lib.
                copy = folder / path.parent.resolve().relative_to("/") / path.name
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, copy, follow_symlinks=False)
        (folder / "usr/bin/cc").symlink_to("gcc")

    key = [images.debian(), _output(query, "--show", *packages), unused, check]
    return images._once("gcc", key, lambda tag: images._layer(tag, images.debian(), fill, check))


@functools.cache
def rust():
    """cargo, rustc and rustdoc for this machine's own target, without rustup. They link with gcc()."""
    if not (rustc := _portable("rustc")):
        return _with_packages("rustc-web", "cargo-web", "make")
    root, version = Path(_output(rustc, "--print", "sysroot")), _output(rustc, "-vV")
    target = Path(_output(rustc, "--print", "target-libdir")).parent
    check = "cd /tmp && echo 'fn main() {}' >r.rs && rustc r.rs && ./r && rm r r.rs && cargo -V && rustdoc -V"

    def fill(folder):
        local = folder / "usr/local"
        unused = shutil.ignore_patterns("librustc-*_rt.*", "wasm-*", "llvm-*")
        shutil.copytree(target, local / target.relative_to(root), ignore=unused)
        (local / "bin").mkdir()
        for path in (
            *(root / "bin" / name for name in ("cargo", "rustc", "rustdoc")),
            *root.glob("lib/*.so*"),
        ):
            shutil.copy(path, local / path.relative_to(root))

    return images._once("rust", [gcc(), version, check], lambda tag: images._layer(tag, gcc(), fill, check))


@functools.cache
def node():
    """Node and npm, with no packages."""
    program, npm, env = _portable("node"), _portable("npm"), {"NPM_CONFIG_UPDATE_NOTIFIER": "false"}
    if not (program and npm):
        return images.derive(_with_packages("nodejs", "npm"), env=env, name="node")
    program, npm = program.resolve(), npm.resolve()

    def fill(folder):
        local = folder / "usr/local"
        unused = shutil.ignore_patterns("docs", "man")
        shutil.copytree(npm.parents[1], local / "lib/node_modules/npm", ignore=unused)
        (local / "bin").mkdir()
        shutil.copy(program, local / "bin/node")
        (local / "bin/npm").symlink_to("../lib/node_modules/npm/bin/npm-cli.js")

    key = [images.debian(), _output(program, "--version"), _output(npm, "--version"), env]
    return images._once("node", key, lambda tag: images._layer(tag, images.debian(), fill, env=env))


@functools.cache
def java():
    """`java` and `javac`, with only the modules that the compiler needs."""
    jlink = Path(_program("javac")).resolve().with_name("jlink")
    options = ["--add-modules=jdk.compiler,jdk.zipfs", "--no-header-files", "--no-man-pages"]

    def fill(folder):
        _output(jlink, *options, "--output", folder / "opt/java")
        (folder / "usr/local/bin").mkdir(parents=True)
        for name in ("java", "javac"):
            (folder / "usr/local/bin" / name).symlink_to(f"../../../opt/java/bin/{name}")

    key = [images.debian(), _output(jlink, "--version"), options]
    return images._once("java", key, lambda tag: images._layer(tag, images.debian(), fill))


def _with_packages(*packages):
    proxies = {key: value for key, value in os.environ.items() if key.lower().endswith("_proxy")}
    script = f"""apt-get -qq update
        DEBIAN_FRONTEND=noninteractive apt-get -qq install -y --no-install-recommends {" ".join(packages)}
        rm -r /var/cache/apt /var/lib/apt/lists
    """

    def build(tag):
        images._layer(tag, images.debian(), lambda _: None, script, script_env=proxies, network="host")

    return images._once(packages[0], [images.debian(), script], build)


def _portable(name):
    """The program, unless it is missing or Debian's own build, which is spread over many packages."""
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/local/go/bin")
    is_debians = path and os.path.realpath(path).startswith(("/usr/share/", "/usr/lib/go-", "/usr/bin/rustc"))
    return Path(path) if path and not is_debians else None


def _program(name):
    return shutil.which(name) or images.unavailable(f"{name} is not installed")


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
