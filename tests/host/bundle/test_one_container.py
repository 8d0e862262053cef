"""The whole agent in real containers. Its replies are scripted: these show the harness, not a model."""

import json
import shutil
import subprocess
import time
from contextlib import ExitStack

import pytest

from confucius.events.types import Result
from confucius.host.bundle import build
from tests.support import images
from tests.support.bundle import check_patch, run_agent, runtime_of, start_agent, three_files
from tests.support.images import FIX_COMMAND
from tests.support.servers import recorded, serve

pytestmark = pytest.mark.container

SYMPY = "sympy__sympy-20590"
NOBODY = "65534:65534"


def assert_fixed(ran):
    assert ran.exit_code == 0, ran.output
    assert "-    return a - b\n+    return a + b\n" in ran.patch
    assert "TASK SUCCESS" in ran.log.splitlines()[-1]


@pytest.mark.parametrize("provider", ["anthropic", "bedrock"])
@pytest.mark.release
def test_the_documented_line_fixes_a_real_swebench_task(provider, bundle, tmp_path):
    rows = map(json.loads, images.shared("rows.jsonl").read_text().splitlines())
    row = next(row for row in rows if row["instance_id"] == SYMPY)
    image, workspace = images.task_image(SYMPY), build(tmp_path / "workspace")
    (workspace / f"problem_statements/{SYMPY}.txt").write_text(row["problem_statement"])
    script = recorded(images.shared(f"commands/{SYMPY}.json"))

    with serve(provider, script) as server:
        # Only a credential and the server's address: the model and the region are the defaults.
        variables = {name: value for name, value in server.environ.items() if name != "CONFUCIUS_MODEL"}
        line = ["docker", "run", "--rm", "-e", f"TASK_ID={SYMPY}"]
        line += [f"-e{name}={value}" for name, value in variables.items()]
        line += ["-e", "AWS_EC2_METADATA_DISABLED=true", "-v", f"{workspace}:/data"]
        line += ["--network", "host", "--userns=host", "--entrypoint", "/data/run_sbp.sh", image]
        done = subprocess.run(line, capture_output=True, text=True, timeout=500)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    assert server.rejections == []
    assert len(server.requests) > len(script)
    assert "TASK SUCCESS" in (workspace / f"logs/{SYMPY}.log").read_text().splitlines()[-1]

    patch = (workspace / f"solutions/{SYMPY}.diff").read_text()
    assert [line for line in patch.splitlines() if line.startswith("+++")] == [
        "+++ b/sympy/core/_print_helpers.py"
    ]
    tests = f"source /root/.bashrc && {images.recipes()[SYMPY]['test_command']}"
    status, output = check_patch(image, row["test_patch"], tests)
    assert (status, "test_immutable F" in output) == (1, True), output
    status, output = check_patch(image, patch + row["test_patch"], tests)
    assert (status, "test_immutable ok" in output) == (0, True), output


def test_a_task_is_fixed_on_busybox_as_nobody_with_a_read_only_root(
    bundle, bare_image, buggy_image, tmp_path
):
    image = images.derive(bare_image, repository="/testbed", run=f"chown -R {NOBODY} /testbed", user=NOBODY)
    commands = ["touch /bin/x /tmp/x", "id -u", "sh check.sh", FIX_COMMAND, "sh check.sh && git diff --stat"]
    # The volume is the only place in the image that can be written.
    ran = run_agent(
        bundle, image, tmp_path, commands, options=["--read-only", "-v", "/testbed", "--cap-drop=ALL"]
    )
    assert_fixed(ran)
    results = ran.events_of(Result)
    assert [result.exit_code for result in results] == [1, 0, 1, 0, 0]
    assert results[0].output.count("Read-only file system") == 2
    assert "65534" in results[1].output
    assert check_patch(buggy_image, "", "sh run_tests.sh")[0] == 1
    assert check_patch(buggy_image, ran.patch, "sh run_tests.sh")[0] == 0


def test_it_runs_on_musl_even_with_a_musl_library_preloaded(bundle, musl_image, tmp_path):
    library = "/lib/ld-musl-x86_64.so.1"
    image = images.derive(
        musl_image, repository="/app", env={"LD_PRELOAD": library, "PYTHONHOME": "/nowhere"}
    )
    ran = run_agent(bundle, image, tmp_path, ["echo $LD_PRELOAD $PYTHONHOME", FIX_COMMAND])
    assert_fixed(ran)
    assert ran.events_of(Result)[0].output.strip() == f"{library} /nowhere"


@pytest.mark.parametrize("repository", ["/repo", "/testbed", "/app", "/home/work"])
@pytest.mark.release_cases("/testbed", "/app")
def test_it_starts_in_the_repository_whatever_the_entrypoint(repository, bundle, debian_image, tmp_path):
    workdir = repository if repository == "/home/work" else "/"
    image = images.derive(debian_image, repository=repository, entrypoint=["/bin/bash"], workdir=workdir)
    ran = run_agent(bundle, image, tmp_path, ["pwd", FIX_COMMAND])
    assert_fixed(ran)
    assert ran.events_of(Result)[0].output.strip() == repository


def test_tls_works_with_no_ca_store_and_verifies(bundle, bare_image, tmp_path):
    image = images.buggy(bare_image)
    with serve("anthropic", [FIX_COMMAND], tls=True) as server:
        variables = {name: value for name, value in server.environ.items() if name != "CONFUCIUS_CA_FILE"}
        variables["CONFUCIUS_RETRIES"] = "0"
        untrusting = run_agent(bundle, image, tmp_path, env=variables, network="host")
        assert (untrusting.exit_code, server.requests) == (1, []), untrusting.output
        assert "ca_file" in untrusting.output

        shutil.copyfile(server.ca_file, tmp_path / "ca.pem")
        (tmp_path / "config.toml").write_text('ca_file = "/ca.pem"\n')
        options = [
            "-v",
            f"{tmp_path}/ca.pem:/ca.pem:ro",
            "-v",
            f"{tmp_path}/config.toml:/data/config.toml:ro",
        ]
        assert_fixed(run_agent(bundle, image, tmp_path, env=variables, network="host", options=options))


@pytest.mark.parametrize(
    ("base", "count"), [(images.bare, 16), (images.debian, 4)], ids=["no flock", "flock"]
)
@pytest.mark.release
def test_many_start_cold_and_one_is_killed_while_unpacking(base, count, bundle, tmp_path):
    image, workspace = images.buggy(base()), three_files(bundle, tmp_path / "cold")

    with ExitStack() as stack:

        def start():
            return stack.enter_context(start_agent(workspace, image, tmp_path, [FIX_COMMAND], writable=True))

        # Paused with a part unpacked, so that the others really meet it.
        victim = start()
        while not list(workspace.glob(".runtime/.partial*/lib")):
            assert victim.process.poll() is None, victim.wait().output
            time.sleep(0.01)
        subprocess.run(["docker", "pause", victim.name], check=True, capture_output=True)
        assert not (workspace / ".runtime/current").exists()
        others = [start() for _ in range(count - 1)]
        subprocess.run(["docker", "rm", "--force", victim.name], check=True, capture_output=True)
        assert victim.wait().exit_code == 137
        for running in others:
            assert_fixed(running.wait())

    assert_fixed(run_agent(workspace, image, tmp_path, [FIX_COMMAND]))
    assert [path.name for path in workspace.glob(".runtime/[!.]*/")] == [runtime_of(bundle).name]


def test_nothing_rewrites_the_shared_files(bundle, buggy_image, tmp_path):
    workspace = build(tmp_path / "workspace")

    def files():
        return {path: path.lstat().st_mtime_ns for path in (workspace, *workspace.rglob("*"))}

    before = files()
    assert_fixed(run_agent(workspace, buggy_image, tmp_path, [FIX_COMMAND], writable=True))
    assert files() == before


def test_a_huge_awkward_statement_arrives_whole(bundle, buggy_image, tmp_path):
    head, tail = 'It\'s "broken": $(date) `id` ${HOME} %s \\n ' * 7200, " after the NUL, the end."
    assert len(head) > 300_000
    with serve("anthropic", [FIX_COMMAND]) as server:
        ran = run_agent(
            bundle, buggy_image, tmp_path, statement=f"{head}\0{tail}", env=server.environ, network="host"
        )
    assert_fixed(ran)
    assert server.rejections == []
    assert head in server.requests[0].text
    assert tail in server.requests[0].text
