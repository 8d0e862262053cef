"""What a folder of Harbor tasks may take from this machine, and what becomes of those that cannot be run."""

import gzip
import json
import uuid

import pytest

from confucius import Pool, load_tasks
from confucius.errors import SetupError
from confucius.host.cluster import archives
from confucius.host.engines import choose
from confucius.host.schedule.options import Options
from confucius.host.schedule.unsupported import why_unsupported
from confucius.host.store.results import read_results
from confucius.host.store.variables import filled, for_agent, from_host, masked, with_values
from confucius.host.testrun.trial import script_files
from confucius.models.credentials import redacted, secrets
from tests.cli.batches import replay, results, rewards, succeed
from tests.support import images
from tests.support.runs import confucius

SECRET = "s3cr3t 'of' the $host"
GPU, WINDOWS = "gpus = 1", "os = 'windows'"


def task(root, name="task", config="", check="true", image="calc:1", files=None, links=None):
    texts = {
        "instruction.md": "Do it.\n",
        "task.toml": "[environment]\n" + f'docker_image = "{image}"\n' * bool(image) + config,
        "tests/test.sh": f"#!/bin/sh\nif {check}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n",
    } | (files or {})
    for path, content in {**texts, **(links or {})}.items():
        (file := root / name / path).parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(content) if path in (links or {}) else file.write_text(content)
    return root / name


def stored(out):
    files = [path for path in out.rglob("*") if path.is_file()]
    return b"".join(gzip.decompress(f.read_bytes()) if f.suffix == ".gz" else f.read_bytes() for f in files)


@pytest.fixture(autouse=True)
def _own_network(monkeypatch):
    monkeypatch.setenv("CONFUCIUS_DOCKER_NETWORK", "none")


@pytest.mark.parametrize("section", ["environment", "verifier", "solution"])
def test_a_task_that_takes_a_variable_is_refused_with_the_flag(tmp_path, monkeypatch, section):
    monkeypatch.setenv("KEY", SECRET)
    folder = task(tmp_path, config=f'[{section}.env]\nX = "${{KEY}}"\nY = "${{OTHER:-d}}"')
    done = confucius("run", folder, "--out", tmp_path / "run", "--engine=docker", replay(tmp_path))
    assert done.returncode == 1 and "give --pass-env KEY." in done.stderr and "OTHER" not in done.stderr


def test_a_value_that_is_part_of_a_variable_is_masked_alone_too():
    environment = {"AUTH": filled(f"Bearer {from_host('KEY')}", {"KEY": SECRET})}
    for_the_agent = redacted(f"token {SECRET}", secrets(for_agent(environment)))
    assert for_the_agent == masked(f"token {SECRET}", environment) == "token [redacted]"


def test_only_a_named_variable_is_taken_and_no_value_is_part_of_the_task(tmp_path, monkeypatch):
    config = '[verifier.env]\nA = "${KEY}"\nB = "${KEY:-a b}"\nC = "${OTHER:-}"\nD = "$KEY/${KEY}"'
    [before] = load_tasks(folder := task(tmp_path, config=config))
    monkeypatch.setenv("KEY", SECRET)
    monkeypatch.setenv("OTHER", SECRET)
    [loaded] = load_tasks(folder)
    assert loaded.fingerprint == before.fingerprint and "s3cr3t" not in loaded.to_line()
    assert not why_unsupported(loaded, Options(pass_env="KEY"), None)
    assert not why_unsupported(loaded, Options(grade=False), None)
    filled = with_values(loaded, {"KEY": SECRET}).grading
    assert filled.env == {"A": SECRET, "B": SECRET, "C": "", "D": "$KEY/${KEY}"}
    assert "s3cr3t" not in repr(filled)
    assert with_values(loaded, {}).grading.env["B"] == "a b"


@pytest.mark.parametrize(("given", "cause"), [("UNSET_KEY", "is not set"), ("KEY=s3cr3t", "no values")])
def test_a_mistake_in_naming_a_variable_is_an_error(tmp_path, given, cause):
    flags = ("--pass-env", given, "--engine=docker", replay(tmp_path))
    done = confucius("run", task(tmp_path), "--out", tmp_path / "run", *flags)
    assert done.returncode == 1 and cause in done.stderr and "s3cr3t" not in done.stderr


@pytest.mark.container
@pytest.mark.every_engine
def test_a_named_variable_arrives_and_is_stored_nowhere(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    config = '[environment.env]\nA = "${KEY}"\n[verifier.env]\nV = "${KEY}"\n[solution.env]\nS = "${KEY}"'
    check = 'echo "given $V" >&2; [ ${#V} = 21 ] && [ "$(cat /tmp/a /tmp/s)" = "$V$V" ]'
    solution = {"solution/solve.sh": '#!/bin/sh\nprintf %s "$A" >/tmp/a; printf %s "$S" >/tmp/s\n'}
    folder = task(tmp_path, config=config, check=check, image=images.bare(), files=solution)
    succeed("check", folder, "--out", out := tmp_path / "check", "--repeats=1", "--pass-env=KEY")
    assert rewards(out) == {"task.0": 1, "task.1": 0}, results(out)
    assert b"given [redacted]" in stored(out) and b"s3cr3t" not in stored(out)


@pytest.mark.container
@pytest.mark.release
@pytest.mark.parametrize("where", [(), ("--agent-outside",)])
def test_the_agent_has_a_named_key_also_in_a_fork_and_its_log_does_not(tmp_path, monkeypatch, where):
    monkeypatch.setenv("KEY", SECRET)
    config = "workdir = '/testbed'\n[environment.env]\nOPENAI_API_KEY = '${KEY}'\nOPENAI_BASE_URL = 'mock'"
    folder = task(tmp_path, config=config, check="grep -qx 21mock got", image=images.buggy(images.bare()))
    model = replay(tmp_path, "env; export MORE=1", "echo ${#OPENAI_API_KEY}$OPENAI_BASE_URL >got")
    succeed(
        "run", folder, "--out", out := tmp_path / "run", model, "--pass-env=KEY", "--grade-in=fresh", *where
    )
    fork = ("fork", out / "rollouts/task.0", "--step=1")
    assert "give --pass-env KEY" in confucius(*fork).stderr
    assert "give --pass-env KEY" in confucius("grade", out).stderr
    succeed(*fork, "--pass-env=KEY")
    assert list(rewards(out).values()) == [1, 1]
    assert b"OPENAI_API_KEY=[redacted]" in stored(out) and b"s3cr3t" not in stored(out)


@pytest.mark.container
@pytest.mark.release
def test_a_separate_verifier_gets_a_named_variable_that_the_agent_does_not(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    config = "[verifier]\nenvironment_mode = 'separate'\n[verifier.env]\nV = '${KEY}'"
    check = 'echo "given $V" >&2; [ ${#V} = 21 ] && grep -qx 0 /logs/artifacts/seen'
    folder = task(tmp_path, config=config, check=check, image=images.bare())
    model = replay(tmp_path, "cat /proc/[0-9]*/environ | grep -c 's3cr[3]t' >/logs/artifacts/seen")
    succeed("run", folder, "--out", out := tmp_path / "run", model, "--pass-env=KEY")
    assert rewards(out) == {"task.0": 1}, results(out)
    assert b"given [redacted]" in stored(out) and b"s3cr3t" not in stored(out)


@pytest.mark.parametrize(
    ("links", "cause"),
    [
        ({"tests/data.txt": "../../host/file"}, "leads out"),
        ({"tests/deep/data": "../../../host"}, "leads out"),
        ({"tests/gone": "/no/such/file"}, "leads out"),
        ({"solution": "../host"}, "leads out"),
        ({"instruction.md": "../host/file"}, "leads out"),
        ({"environment": "../host"}, "leads out"),
        ({"tests/shared": "../more", "more/file": "../../host/file"}, "leads out"),
        ({"tests/a/up": ".."}, "circle"),
        ({"tests/a": "b", "tests/b": "a"}, "circle"),
    ],
)
def test_a_link_out_of_the_task_is_refused(tmp_path, links, cause):
    (tmp_path / "host").mkdir()
    (tmp_path / "host/file").write_text(SECRET)
    with pytest.raises(SetupError, match=f"The link .*{cause}"):
        load_tasks(task(tmp_path, links=links))


def test_a_link_that_is_made_after_loading_is_not_followed_either(tmp_path):
    load_tasks(folder := task(tmp_path))
    (folder / "tests/data").symlink_to(__file__)
    with pytest.raises(SetupError, match="leads out"):
        list(script_files(folder / "tests"))


def test_the_tests_arrive_whole_on_this_machine_and_on_a_node(tmp_path):
    files = {
        "tests/v1/a": "a",
        "shared/b": "b",
        "tests/.harborignore": "venv/\n*.log\n!kept.log",
        "tests/v1/x.log": "",
        "tests/kept.log": "",
        "environment/d/e": "",
    }
    links = {
        "tests/data": "v1",
        "tests/v1/more": str(tmp_path / "task/shared"),
        "tests/venv/python": "/bin/sh",
        "environment/link": "d",
        "environment/out": "/etc/passwd",
    }
    ((folder := task(tmp_path, files=files, links=links)) / "tests/empty").mkdir()
    [here] = load_tasks(folder)
    archives.unpack(archives.pack(archives.task_files(here)), node := tmp_path / "node")
    there = archives.moved_task(here, node)
    wanted = {"test.sh", "kept.log", "empty/", "v1/a", "v1/more/b", "data/a", "data/more/b"}
    for each in (here, there):
        assert dict(script_files(tmp_path / each.grading.folder / "tests")).keys() == wanted
    assert str((tmp_path / there.start.files.folder / "out").readlink()) == "/etc/passwd"


@pytest.mark.container
@pytest.mark.every_engine
@pytest.mark.release
def test_a_ready_image_gets_the_files_of_environment(tmp_path):
    files = {"environment/it's/in put": "given", "environment/run": "#!/bin/sh\n", "tests/v1/want": "given"}
    check = "cmp /work/copy /tests/data/want >&2 && /work/run && [ -L /work/link ] && [ -d /tests/empty ]"
    config = "workdir = '/work'\n[environment.healthcheck]\ncommand = './run'\nretries = 1"
    links = {"environment/link": "it's", "tests/data": "v1"}
    folder = task(tmp_path, config=config, check=check, image=images.bare(), files=files, links=links)
    (folder / "environment/run").chmod(0o755)
    (folder / "tests/empty").mkdir()
    run = ("run", folder, "--out", out := tmp_path / "run", replay(tmp_path, "cp 'link/in put' copy"))
    succeed(*run)
    assert rewards(out) == {"task.0": 1}, results(out)
    (folder / "environment/it's/in put").write_text("other")
    assert "now has another start" in confucius(*run).stderr


def mixed(root, image="calc:1"):
    for name, config in {
        "a": GPU,
        "b": WINDOWS,
        "c": "not toml",
        "d": '[verifier.env]\nX = "${KEY}"',
    }.items():
        task(root, name, config, image=image)
    return task(root, "e", image=image).parent


def test_loading_keeps_the_tasks_that_cannot_be_run_and_says_why(tmp_path):
    a, b, c, _, e = load_tasks(folder := mixed(tmp_path))
    assert "GPU" in a.unsupported and "Windows" in b.unsupported and "TOML" in c.unsupported
    assert not e.unsupported
    with pytest.raises(SetupError, match=r"(?s)No task can be run.*GPU.*Windows"):
        load_tasks(folder, ["a", "b"])


def test_a_dry_run_lists_them_all_with_what_the_engine_cannot_run(tmp_path):
    task(folder := mixed(tmp_path / "tasks"), "f", image="", files={"environment/Dockerfile": "FROM a"})
    said = succeed("run", folder, "--out", tmp_path / "run", "--dry-run", "--engine=apptainer").stdout
    for cause in (
        "GPU",
        "Windows",
        "TOML",
        "--pass-env KEY",
        "Apptainer cannot build",
        "Rollouts to run: 1\n",
    ):
        assert cause in said


@pytest.mark.container
def test_the_rest_of_a_folder_runs_and_every_score_counts_the_unsupported(tmp_path, monkeypatch):
    folder, out = mixed(tmp_path / "tasks", images.bare()), tmp_path / "run"
    run = ("run", folder, "--rollouts=2", replay(tmp_path, "true"), "--out")
    for _ in ("first", "resumed"):
        done = succeed(*run, out)
        assert all(cause in done.stderr for cause in ("GPU", "Windows", "TOML", "--pass-env KEY"))
        report = " ".join(done.stdout.split())
        assert "score 20.0%" in report and "pass@1 20.0%" in report and "pass@2 20.0%" in report
        assert "count as unresolved: 4 (a, b, c, d)" in report and "fault" not in report
    found = {each.task_id: each.reward for each in read_results(out / "results.jsonl")}
    assert found == {"a": None, "b": None, "c": None, "d": None, "e": 1}
    succeed("export", out, "--format=atif", "--out", tmp_path / "atif")
    succeed("view", out, "--out", tmp_path / "run.html")

    succeed(*run, shard := tmp_path / "shard", "--shard=1/5")
    assert "better on 0 of 1 tasks" in succeed("report", shard, out).stdout

    monkeypatch.setenv("KEY", SECRET)
    assert "count as unresolved: 3 (a, b, c)" in succeed(*run, out, "--pass-env=KEY").stdout


@pytest.mark.container
@pytest.mark.release
def test_a_check_and_a_pool_pass_over_them_too(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", SECRET)
    folder = mixed(tmp_path / "tasks", images.bare())
    succeed("check", folder, "--out", out := tmp_path / "check", "--repeats=1")
    findings = [json.loads(line)["why"] for line in (out / "check.jsonl").read_text().splitlines()]
    assert findings == ["cannot_start"] * 4 + ["passes_already"]
    a, _, _, d, _ = load_tasks(folder)
    model = replay(tmp_path, "true").removeprefix("--model=")
    with Pool(tmp_path / "pool", pass_env=["KEY"], settings={"for_training": False}) as pool:
        refused, passed = (pool.submit(each, model=model).result() for each in (a, d))
    assert (refused.reward, refused.rows(), refused.result.reason, passed.reward) == (
        None,
        [],
        "unsupported",
        1,
    )


@pytest.mark.container
@pytest.mark.every_engine
def test_a_dockerfile_that_needs_buildkit_is_built(tmp_path):
    dockerfile = (
        f"FROM {images.bare()}\nARG TARGETARCH\nCOPY --chmod=700 given /given\n"
        f"RUN --mount=type=bind,source=given,target=/in cp /in /copy && echo $TARGETARCH >/arch\n"
    )
    files = {"environment/Dockerfile": dockerfile, "environment/given": uuid.uuid4().hex}
    check = "[ -x /given ] && cmp /given /copy >&2 && grep -q 64 /arch"
    task(root := tmp_path / "tasks", check=check, image="", files=files)
    try:
        done = confucius("run", root, "--out", out := tmp_path / "run", replay(tmp_path, "true"))
        if choose().name == "apptainer":
            assert "Apptainer cannot build" in done.stderr
        else:
            assert rewards(out) == {"task.0": 1}, done.stderr
    finally:
        choose().drop(load_tasks(root)[0].image)
