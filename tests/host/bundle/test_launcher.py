"""run_sbp.sh in real containers. A tiny application stands in for the agent: it runs its first argument."""

import json
import os
import subprocess
import time
from zipfile import ZipFile

import pytest

from confucius import unpack
from tests.support import images
from tests.support.bundle import runtime_of, start_agent, three_files

pytestmark = pytest.mark.container

WHERE = "import os; print(os.environ['CONFUCIUS_RUNTIME'])"
NOBODY = ("--user", "65534:65534")


def write_probe(pex, name="first"):
    with ZipFile(pex, "w") as archive:
        archive.write(unpack.__file__, "confucius/unpack.py")
        archive.writestr("confucius/__pycache__/compiled", "")
        archive.writestr("scripts/run_swebench.py", f"NAME = {name!r}\ndef main(argv): exec(argv[0])")


@pytest.fixture
def cold(bundle, tmp_path):
    workspace = three_files(bundle, tmp_path / "cold")
    write_probe(workspace / "app.pex")
    return workspace


def docker(workspace, image, *arguments, options=(), mode="ro", entrypoint="/data/run_sbp.sh"):
    line = ["docker", "run", "--rm", "--network=none", "-v", f"{workspace}:/data:{mode}", *options]
    line += ["--entrypoint", entrypoint, image, *arguments]
    return subprocess.run(line, capture_output=True, text=True, timeout=240)


def output_of(done):
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def refusal(done):
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1), done.stderr
    return done.stderr


def test_the_first_container_unpacks_for_the_workspaces_owner_and_a_new_pex_is_noticed(cold, bare_image):
    os.chown(cold, owner := os.getuid() or 1234, -1)
    assert output_of(docker(cold, bare_image, "print(NAME)", mode="rw")) == "first\n"
    first = runtime_of(cold)
    assert {path.lstat().st_uid for path in (first.parent, first, *first.rglob("*"))} == {owner}
    assert output_of(docker(cold, bare_image, WHERE, options=NOBODY)) == f"/data/.runtime/{first.name}\n"

    write_probe(cold / "app.pex", "other")
    os.utime(cold / "app.pex", (0, 0))  # The same size, and older.
    assert output_of(docker(cold, bare_image, "print(NAME)", mode="rw")) == "other\n"
    assert runtime_of(cold) != first


def test_a_copy_with_new_dates_is_not_unpacked_again(bundle, bare_image, tmp_path):
    copy = three_files(bundle, tmp_path / "copy")
    os.utime(copy / "app.pex", (0, 0))
    (copy / ".runtime").mkdir()
    options = ("--read-only", "-v", f"{bundle}/.runtime:/data/.runtime:ro")
    assert "max_steps" in output_of(docker(copy, bare_image, "--help", options=options))


def test_a_warm_start_reads_neither_big_file(cold, bare_image):
    output_of(docker(cold, bare_image, "pass", mode="rw"))
    for name in ("app.pex", "cf_env.tar.gz"):
        (cold / name).chmod(0)
    assert output_of(docker(cold, bare_image, "print(NAME)", options=NOBODY)) == "first\n"


@pytest.mark.parametrize(
    ("options", "place"),
    [
        ((), "/tmp/.confucius/"),
        (("--read-only", "--tmpfs=/tmp"), "/out/.runtime/"),
        (("--read-only", "--tmpfs=/tmp:exec,size=20m"), "/out/.runtime/"),
    ],
    ids=["writable /tmp", "noexec /tmp", "small /tmp"],
)
@pytest.mark.release_cases("noexec /tmp", "small /tmp")
def test_a_read_only_mount_is_unpacked_elsewhere(cold, bare_image, options, place):
    options = (*options, *NOBODY, "--tmpfs=/out:exec,mode=1777", "-e", "CONFUCIUS_OUT=/out")
    assert output_of(docker(cold, bare_image, f"import ssl; {WHERE}", options=options)).startswith(place)


def test_with_nowhere_to_unpack_it_says_what_to_mount(cold, bare_image):
    assert "--tmpfs /tmp:exec" in refusal(docker(cold, bare_image, "pass", options=["--read-only"]))


@pytest.mark.parametrize("name", ["app.pex", "cf_env.tar.gz"])
@pytest.mark.release_cases("app.pex")
def test_a_cut_or_missing_file_is_named(cold, bare_image, name):
    os.truncate(cold / name, 1000)
    assert refusal(docker(cold, bare_image, "pass", mode="rw")).startswith(f"confucius: /data/{name} ")
    assert not [path for path in (cold / ".runtime").iterdir() if path.is_dir()]
    (cold / name).unlink()
    assert "build.sh" in refusal(docker(cold, bare_image, "pass"))


def test_a_stop_is_obeyed_while_unpacking(cold, debian_image, tmp_path):
    stuck = "#!/bin/sh\ntouch /out/unpacking\nsleep 600\n"
    image = images.derive(debian_image, files={"/usr/local/bin/tar": stuck})
    with start_agent(cold, image, tmp_path) as running:
        while not (running.out / "unpacking").exists():
            assert running.process.poll() is None, running.wait().output
            time.sleep(0.05)
        running.signal("TERM")
        assert running.wait(60).exit_code == 143


def test_another_cpu_type_gets_a_clear_message(bundle, bare_image):
    done = docker(bundle, bare_image, "/data/run_sbp.sh", entrypoint="linux32")
    assert "runs on x86-64, and this container is i686" in refusal(done)


def test_the_images_variables_neither_break_python_nor_get_lost(cold, debian_image):
    # Debian's libraries need a newer glibc than the bundle's, so loading one would be fatal.
    library = "/usr/lib/x86_64-linux-gnu/libselinux.so.1"
    variables = {
        "LD_PRELOAD": library,
        "LD_LIBRARY_PATH": "/usr/lib/x86_64-linux-gnu",
        "PYTHONHOME": "/nowhere",
        "PYTHONPATH": "/shadow",
        "PYTHONINSPECT": "1",
        "PATH": "/only/this",
    }
    files = {"/etc/ld.so.preload": library, "/shadow/ssl.py": "raise SystemExit(9)"}
    image = images.derive(debian_image, files=files, env=variables)
    code = """if 1:
        import json, os, ssl, subprocess
        bash = os.environ["CONFUCIUS_RUNTIME"] + "/tools/bash/bash"
        seen = subprocess.check_output([bash, "-c", "echo $LD_PRELOAD"], text=True).strip()
        print(json.dumps([open("/proc/self/environ").read(), open("/proc/self/cmdline").read(), seen]))"""
    environ, command_line, seen_by_bash = json.loads(output_of(docker(cold, image, code)))
    found = dict(entry.split("=", 1) for entry in environ.split("\0")[:-1])
    assert variables.items() <= found.items()
    assert set(found) - set(variables) == {
        "CONFUCIUS_RUNTIME",
        "CONFUCIUS_WORKSPACE",
        "HOME",
        "HOSTNAME",
        "PWD",
    }
    assert "python" not in command_line
    assert seen_by_bash == library


LOAD_EVERYTHING = """
import ctypes, importlib, pathlib, socket, ssl, sys, threading
top = pathlib.Path(sys.prefix)
sys.path.append(str(top / "site"))
for folder in (top / "lib/python3.12/lib-dynload", top / "site"):
    for path in folder.rglob("*.so"):
        importlib.import_module(str(path.relative_to(folder)).split(".")[0].replace("/", "."))
import boto3, psutil, tree_sitter, tree_sitter_go, watchdog.observers.inotify
for service in ("bedrock-runtime", "sso", "sso-oidc", "sts"):
    boto3.client(service, "us-east-1", aws_access_key_id="id", aws_secret_access_key="key")
assert ctypes.CDLL(None).getpid() == psutil.Process().pid
parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_go.language()))
assert parser.parse(b"package a").root_node.children[0].type == "package_clause"
assert len(ssl.create_default_context(cafile=top / "cacert.pem").get_ca_certs()) > 100

def name_server(listener):
    query, asker = listener.recvfrom(512)
    answer = bytes.fromhex("c00c 0001 0001 0000003c 0004 7f000007")
    listener.sendto(query[:2] + bytes.fromhex("8180 0001 0001 0000 0000") + query[12:] + answer, asker)

listener = socket.socket(type=socket.SOCK_DGRAM)
listener.bind(("127.0.0.1", 53))
threading.Thread(target=name_server, args=[listener]).start()
print(socket.gethostbyname("localhost"), socket.gethostbyname("model.test."))
"""


def test_every_extension_module_and_dns_work_with_no_libc_in_the_image(bundle, bare_image):
    top = f"/data/{runtime_of(bundle).relative_to(bundle)}"
    python = ("--library-path", f"{top}/glibc:{top}/lib", f"{top}/bin/python", "-ISc", LOAD_EVERYTHING)
    options = ("--read-only", "--dns=127.0.0.1", "-e", "AWS_EC2_METADATA_DISABLED=true")
    done = docker(bundle, bare_image, *python, options=options, entrypoint=f"{top}/glibc/ld.so")
    assert output_of(done) == "127.0.0.1 127.0.0.7\n"


USE_THE_TOOLS = """
set -euo pipefail
git config --global user.name A && git config --global user.email a@localhost
git log --oneline | grep -q Start
echo '# one' >>calc.py && git diff >/tmp/one.diff && git stash -q && git apply /tmp/one.diff
git commit -qam One && git gc -q && git fsck
git checkout -qb side HEAD~1 && touch new && git add new && git commit -qm New && git rebase -q main
git clone -q file:///testbed /tmp/clone && test -f /tmp/clone/.git/info/exclude
git -c protocol.file.allow=always submodule -q add /tmp/clone inner && git submodule status | grep -q inner
test "$(rg -c 'def add' calc.py)" = 1
ln -s "$(command -v rg)" /tmp/linked && /tmp/linked --version >/dev/null
compgen -e
"""


def test_bash_git_and_ripgrep_work_with_no_libc_and_set_no_variable(bundle, bare_image):
    tools = f"/data/{runtime_of(bundle).relative_to(bundle)}/tools"
    options = ("-e", f"PATH=/bin:{tools}/bash:{tools}/git:{tools}/rg")
    done = docker(bundle, images.buggy(bare_image), "-c", USE_THE_TOOLS, options=options, entrypoint="bash")
    assert output_of(done).split() == ["HOME", "HOSTNAME", "PATH", "PWD", "SHLVL"]
    assert done.stderr == ""
