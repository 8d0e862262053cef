"""Reading a task's services. tests/cli/test_services.py runs them."""

import json
import os
import shutil
import subprocess

import pytest

from confucius.errors import SetupError
from confucius.host.cluster import archives
from confucius.host.engines import Image
from confucius.host.store import variables
from confucius.host.store.compose import Health, Mounted
from confucius.host.store.task import Task
from confucius.host.tasks.compose.member import command_of, health_of, words
from confucius.host.tasks.formats.harbor.reading import read_task
from confucius.host.tasks.loading import task_of_row
from tests.support.local import write_files
from tests.support.tasks import own_row

UNTIDY = r"""
version: "3.8"
x-common: &common
  image: ${REGISTRY:-example.test}/app:${TAG}
  restart: unless-stopped
  environment: &variables {SHARED: yes, PORTS: 22:22}
services:
  main:
    build: {context: "${CONTEXT_DIR}"}
    image: ${MAIN_IMAGE_NAME}
    command: [sh, -c, sleep infinity]
    environment: [FROM_COMPOSE=1, BOTH=compose]
    depends_on: [web]
    volumes: ["${HOST_AGENT_LOGS_PATH}:${ENV_AGENT_LOGS_PATH}", "./data:/data"]
    deploy: {resources: {limits: {cpus: "${CPUS}", memory: 1.5G}}}
  web:
    <<: *common
    entrypoint: /start --name 'a b'
    command: ["$$HOME", "${EMPTY:-x}${EMPTY-y}${TAG:+z}", "${NO:-${TAG}}}", "5$"]
    env_file: [web.env, {path: absent.env, required: false}]
    environment:
      <<: *variables
      LAST: listed
      BOTH:
    container_name: site
    ports: ["8080:80"]
    privileged: false
    healthcheck: {test: curl -f localhost, interval: 1m30s, timeout: 500ms, retries: 7}
    depends_on:
      job: {condition: service_completed_successfully}
      debug: {condition: service_started, required: false}
    volumes:
      - /cache
      - files:/files:ro,z
      - {type: bind, source: ../environment/data, target: /data/, read_only: true}
  job: {image: "${MAIN_IMAGE_NAME}", restart: "on-failure:3", network_mode: none}
  debug: {image: x, profiles: [debug], privileged: true}
volumes:
  files:
"""
FILES = {
    ".env": "TAG=1.0\nEMPTY=\n",
    "web.env": "# note\nexport QUOTED=\"a ${TAG}\"\nLITERAL='${TAG}'\nLAST=file # why\n",
    "data/a": "a",
    "Dockerfile": "FROM x\n",
}


def task_with(tmp_path, compose, files=FILES, config='cpus = 2\nenv = { BOTH = "toml" }'):
    folder = tmp_path / "task"
    text = compose if isinstance(compose, str) else json.dumps(compose)
    own = {"task.toml": f"[environment]\n{config}", "instruction.md": "Do it.", "tests/test.sh": "true"}
    write_files(folder, own)
    write_files(folder / "environment", {**files, "docker-compose.yaml": text})
    return read_task(folder)


def service(tmp_path, **keys):
    return task_with(tmp_path, {"services": {"db": {"image": "x", **keys}}})


def test_an_untidy_file_is_read_whole(tmp_path):
    task = variables.with_values(task_with(tmp_path, UNTIDY), {})
    main, web, job = task.start.compose.services.values()
    assert (task.cpus, task.memory_mb, task.build_context) == (2, 1536, f"{tmp_path}/task/environment")
    assert task.env == {"FROM_COMPOSE": "1", "BOTH": "toml"}
    assert (main.after, main.mounts) == ({"web": "started"}, (Mounted("path", "environment/data", "/data"),))
    assert (job.image, job.networks, job.restart, job.most_restarts) == (task.image, {}, "on-failure", 3)
    assert (web.image, web.restart, web.networks) == (
        "example.test/app:1.0",
        "always",
        {"default": ("site",)},
    )
    assert command_of(web, Image("", 0)) == ["/start", "--name", "a b", "$HOME", "xz", "1.0}", "5$"]
    from_file = {"QUOTED": "a 1.0", "LITERAL": "${TAG}"}
    assert web.env == {**from_file, "LAST": "listed", "SHARED": "yes", "PORTS": "22:22", "BOTH": "toml"}
    assert web.health == Health(("CMD-SHELL", "curl -f localhost"), 90, 0.5, retries=7)
    assert web.after == {"job": "completed_successfully"}
    assert web.mounts == (
        Mounted("volume", "web:/cache", "/cache"),
        Mounted("volume", "files", "/files", writable=False),
        Mounted("path", "environment/data", "/data", writable=False),
    )


@pytest.mark.release
def test_docker_compose_reads_it_alike(tmp_path):
    from tests.support.harbor import installation

    ours = variables.with_values(task_with(tmp_path, UNTIDY), {}).start.compose.services
    given = {"CONTEXT_DIR": ".", "MAIN_IMAGE_NAME": "m", "CPUS": "2", "BOTH": "toml", "HOME": str(tmp_path)}
    given |= dict.fromkeys(("HOST_AGENT_LOGS_PATH", "ENV_AGENT_LOGS_PATH"), "/logs/agent")
    command = [installation() / "bin/docker-compose", "config", "--format=json"]
    said = subprocess.check_output(command, cwd=tmp_path / "task/environment", env=given, text=True)
    theirs = json.loads(said.replace("$$", "$"))["services"]
    assert theirs.keys() == ours.keys()
    web = ours["web"]
    read = [web.image, words(web.entrypoint), words(web.command), web.env, list(web.health.test)]
    keys = ("image", "entrypoint", "command", "environment")
    assert read == [*map(theirs["web"].get, keys), theirs["web"]["healthcheck"]["test"]]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"privileged": True}, "db.privileged: a task never gets more privileges"),
        ({"cap_add": ["SYS_ADMIN"]}, "db.cap_add: a task never"),
        ({"security_opt": ["seccomp=unconfined"]}, "db.security_opt: a task never"),
        ({"devices": ["/dev/kvm"]}, "db.devices: a task never gets the host's devices"),
        (
            {"deploy": {"resources": {"reservations": {"devices": [{}]}}}},
            "reservations.devices: a task never",
        ),
        *(
            ({key: "host"}, f"db.{key}: a task never")
            for key in ("pid", "ipc", "uts", "userns_mode", "network_mode")
        ),
        ({"network_mode": "container:other"}, "db.network_mode: a task never"),
        ({"extra_hosts": ["h:host-gateway"]}, "never gets the host's address"),
        ({"volumes": ["/var/run/docker.sock:/s"]}, "never gets the host's path '/var/run/docker.sock'"),
        ({"volumes": ["../..:/s:ro"]}, "never gets the host's path '../..'"),
        ({"volumes": ["~/.ssh:/s"]}, "never gets the host's path '~/.ssh'"),
        ({"volumes": ["./out:/s"]}, "never gets the host's path './out'"),
        ({"volumes": ["./pipe:/s"]}, "never gets the host's socket or device"),
        ({"volumes": [{"type": "bind", "source": "/etc", "target": "/s"}]}, "never gets the host's path"),
        ({"volumes": [{"type": "volume", "source": "/etc", "target": "/s"}]}, "never gets the host's path"),
        ({"volumes": ["${HOME}:/s"]}, "needs a variable of the host"),
        ({"volumes": ["${HOST_VERIFIER_LOGS_PATH}:/s"]}, "shares /logs/verifier"),
        ({"volumes": ["./data:/a", "./data/a:/b"]}, "Make both read-only"),
        ({"volumes": ["./data:/a:rshared"]}, "'rshared' is not supported"),
        ({"env_file": "/etc/passwd"}, "never gets the host's path"),
        ({"env_file": "absent.env"}, "there is no file"),
        ({"image": "/etc"}, "never gets the host's path"),
        ({"build": "/etc"}, "never gets the host's path"),
        ({"build": {"dockerfile": "/etc/passwd"}}, "never gets the host's path"),
        ({"build": {"ssh": ["default"]}}, "build.ssh: a task never"),
        ({"build": {"args": ["KEY"]}}, "needs a variable of the host"),
        ({"build": {"network": "host"}}, "build.network: it is not supported"),
        ({"build": "data"}, "is no file in its context"),
        *(
            ({key: "x"}, f"db.{key}: it is not supported")
            for key in ("ulimits", "extends", "secrets", "imagee")
        ),
        ({"network_mode": "service:main"}, "'service:main' is not supported"),
        ({"networks": {"a": {"ipv4_address": "10.0.0.2"}}}, "ipv4_address: it is not supported"),
        ({"deploy": {"replicas": 2}}, "'2' is not supported"),
        ({"image": None}, "it has no image"),
        ({"depends_on": ["absent"]}, "there is no service 'absent'"),
        ({"depends_on": ["db"]}, "db waits for db"),
        ({"depends_on": {"main": {"condition": "soon"}}}, "'soon' is not supported"),
        ({"healthcheck": {"interval": 5}}, "interval: it must be a time"),
        ({"healthcheck": {"test": ["true"]}}, "must be CMD or CMD-SHELL"),
        ({"mem_limit": "2x"}, "it must be a size"),
        ({"command": "echo 'a"}, "never closed"),
        ({"command": "echo ${A"}, "has a broken"),
        ({"environment": {"A": ["b"]}}, "environment.A: it must be text"),
        ({"hostname": "a\nb"}, "is not a host's name"),
    ],
)
def test_what_cannot_be_given_is_refused_by_name(tmp_path, keys, said):
    (folder := tmp_path / "task/environment").mkdir(parents=True)
    (folder / "out").symlink_to("/etc")
    if "pipe" in str(keys):
        os.mkfifo(folder / "pipe")
    with pytest.raises(SetupError) as refusal:
        service(tmp_path, **keys)
    assert said in str(refusal.value)
    assert "docker-compose.yaml" in str(refusal.value)


@pytest.mark.parametrize(
    ("compose", "said"),
    [
        (
            "volumes: {a: {driver_opts: {type: none, o: bind, device: /}}}",
            "volumes.a.driver_opts: a task never",
        ),
        ("volumes: {a: {external: true}}", "volumes.a.external: a task never"),
        ("networks: {a: {external: true}}", "networks.a.external: a task never"),
        ("networks: {a: {driver: host}}", "'host' is not supported"),
        ("include: [/etc/other.yaml]", "include: it is not supported"),
        ("services: {main: {volumes: ['a:/logs']}}", "shares /logs/verifier"),
        ("services: [a]", "it must be a table"),
        ("services: {a: [", "cannot be read"),
        ("a: !!python/name:os.system", "cannot be read"),
    ],
)
def test_so_is_a_file_that_asks_for_more(tmp_path, compose, said):
    with pytest.raises(SetupError, match=said):
        task_with(tmp_path, compose)


def test_the_hosts_variables_come_only_by_name(tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "the-secret")
    task = service(tmp_path, environment=["KEY", "URL=a${URL}b", "C=${C:-c}"], command="run ${FLAGS:--a -b}")
    assert variables.required(task) == ["KEY", "URL"]
    assert "the-secret" not in task.to_line()
    db = variables.with_values(task, {"KEY": "k", "URL": "-"}).start.compose.services["db"]
    assert (db.env, words(db.command)) == ({"KEY": "k", "URL": "a-b", "C": "c"}, ["run", "-a", "-b"])


def test_a_task_is_stored_whole_and_changes_with_what_it_mounts(tmp_path):
    task = task_with(tmp_path, UNTIDY)
    assert Task.from_json(json.loads(task.to_line())) == task
    ready = {"files": FILES, "config": 'docker_image = "x"'}
    before = task_with(tmp_path, UNTIDY, **ready)
    after = task_with(tmp_path, UNTIDY, **ready | {"files": FILES | {"data/a": "b"}})
    assert (before.image, before.build_context) == (after.image, "") == ("x", "")
    assert before.fingerprint != after.fingerprint


def test_its_files_and_images_go_with_it_to_another_machine(tmp_path):
    compose = {"services": {"db": {"build": "db", "volumes": ["../tests/test.sh:/t"]}, "web": {"image": "y"}}}
    task = task_with(tmp_path, compose, {"db/Dockerfile": "FROM x\n"}, 'docker_image = "x"')
    archives.unpack(archives.pack(archives.task_files(task)), root := tmp_path / "node")
    shutil.rmtree(tmp_path / "task")
    moved = archives.moved_task(task, root)
    main, db, web = moved.by_image()
    assert (main.image, web.image, web.build_context) == ("x", "y", "")
    assert os.path.isfile(f"{db.build_context}/Dockerfile")
    assert os.path.isfile(f"{moved.start.compose.folder}/tests/test.sh")


def test_what_a_service_leaves_out_is_the_images(tmp_path):
    config = {"Cmd": ["serve"], "Healthcheck": {"Test": ["CMD", "ok"], "Interval": 2e9, "Retries": 9}}
    image = Image("", 0, entrypoint=("/start",), config=config)

    def db(**keys):
        return service(tmp_path, **keys).start.compose.services["db"]

    assert command_of(db(), image) == ["/start", "serve"]
    assert command_of(db(command="a"), image) == ["/start", "a"]
    assert (
        command_of(db(entrypoint="", command="a"), image) == command_of(db(entrypoint=["a"]), image) == ["a"]
    )
    assert health_of(db(healthcheck={"timeout": "1s"}), image) == Health(("CMD", "ok"), 2, 1, 0, 5, 9)
    assert health_of(db(healthcheck={"disable": True}), image).test == ()


def test_a_row_names_services_and_no_path():
    def read(services):
        return task_of_row(own_row("a", image="x", services=services)).start.compose

    db = {
        "image": "redis:7",
        "command": ["redis-server", "--port", 7000],
        "volumes": ["data:/data"],
        "user": None,
    }
    assert read({"db": db, "other": None}) == read(json.dumps({"db": db}))
    assert read({"db": db}).others["db"].command == ("redis-server", "--port", "7000")
    for keys in ({"volumes": [".:/a"]}, {"build": "."}, {"env_file": ".env"}):
        with pytest.raises(SetupError, match="never gets the host's path"):
            read({"db": db | keys})
    with pytest.raises(SetupError, match="main is the agent's own container"):
        read({"main": db})
