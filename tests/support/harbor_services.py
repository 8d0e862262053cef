"""Small Harbor tasks with services, and the rewards that Harbor gives for three answers to each.

They need the fixture `networks`.
"""

import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support import images


class Kind(NamedTuple):
    """In a text, $IMAGE stands for `image()`, and $REDIS for `redis()`."""

    compose: str
    checks: tuple  # the reward is the share of them that hold
    solution: str
    partial: str
    given: str = "true"  # or it is 0
    files: dict = {}  # noqa: RUF012  those of environment/
    config: str = 'docker_image = "$IMAGE"\n'  # the table [environment]
    top: str = ""  # the rest of task.toml
    rewards: tuple = (1, 0.5, 0)  # for the solution, the partial answer and nothing


def image():
    """Busybox, with bash for Harbor, and Debian's Redis."""
    if not shutil.which("redis-check-rdb"):
        images.unavailable("Debian's package redis-tools is not installed")
    programs = {
        "bash": "bash",
        "redis-cli": "redis-cli",
        "redis-server": "redis-check-rdb",
    }  # which is the same
    paths = {f"/bin/{name}": shutil.which(program) for name, program in programs.items()}
    needed = subprocess.run(["ldd", *paths.values()], capture_output=True, text=True, check=True).stdout
    paths |= {library: library for library in re.findall(r"(/\S+) \(0x", needed)}
    files = {name: Path(path).read_bytes() for name, path in paths.items()}
    return images.derive(
        images.bare(), files=files | {"/app/data/seed": "image\n"}, workdir="/app", name="tools"
    )


def redis():
    """Like the official image, it starts through a script."""
    script = '#!/bin/sh\necho "starting with $*"\nexec redis-server --protected-mode no --save "" "$@"\n'
    return images.derive(image(), files={"/start": script}, entrypoint=["/start"], name="redis")


def get(host):
    return f"$(timeout 5 wget -qO- http://{host}/ 2>/dev/null)"


KINDS = {
    "redis": Kind(
        """
services:
  main:
    depends_on:
      cache: {condition: service_healthy}
    environment:
      REDIS_HOST: cache
    stop_grace_period: 0s
  cache:
    image: $REDIS
    command: --port ${PORT:-6379}
    healthcheck: {test: [CMD, redis-cli, ping], interval: 200ms, retries: 100}
""",
        ('[ "$(redis-cli -h $REDIS_HOST get a)" = 1 ]', '[ "$(redis-cli -h cache llen b)" = 2 ]'),
        "redis-cli -h $REDIS_HOST set a 1; redis-cli -h cache rpush b x y",
        "redis-cli -h cache incr a",
        given="! redis-cli ping",
    ),
    # Two on one port, of which the agent reaches only one. A job prepares their files.
    "order": Kind(
        """
x-web: &web
  image: $IMAGE
  stop_grace_period: 0s
  depends_on:
    fill: {condition: service_completed_successfully}
  healthcheck: {test: "wget -qO- http://127.0.0.1/", interval: 0.2s, retries: 100}
services:
  main:
    stop_grace_period: 0s
    entrypoint: /enter.sh
    volumes: ["site:/data:ro", "./notes:/notes", "./notes.txt:/notes.txt", "./enter.sh:/enter.sh:ro"]
  fill:
    image: $IMAGE
    env_file: fill.env
    environment: [B=listed, "C=${WORD}"]
    working_dir: /site
    command: [sh, -c, 'sleep 1; mkdir a b; echo "$$A $$B $$C" >a/index.html; echo private >b/index.html']
    volumes: [{type: volume, source: site, target: /site}]
  front:
    <<: *web
    command: sh -c 'wget -qO /site/a/copy http://back/ && exec httpd -f -h /site/a'
    depends_on:
      back: {condition: service_healthy}
    volumes: [site:/site, ./notes:/site/a/notes:ro]
    networks:
      default: {aliases: [www.example.test]}
      inner:
  back:
    <<: *web
    command: httpd -f -h /site/b
    volumes: [site:/site:ro]
    networks: [inner]
  debug:
    image: never/pulled
    profiles: [debug]
volumes: {site: }
networks: {inner: {internal: true}}
""",
        (f'[ "{get("front/notes")}" = new ]', "grep -q private got"),
        "echo new >/notes/index.html; echo more >>/notes.txt; wget -qO got http://front/copy",
        "echo new >/notes/index.html; wget -T 1 -qO got http://back/",
        given=f'[ "{get("www.example.test")}" = "from file listed dotted" ] && grep -q entered /notes.txt'
        ' && [ "$(ls -A /data | xargs)" = "a b" ]',
        files={
            ".env": "WORD=dotted\n",
            "fill.env": "# a comment\nA='from file'\nB=file\n",
            "notes/index.html": "old\n",
            "notes.txt": "first\n",
            "enter.sh": '#!/bin/sh\nsed s/first/entered/ /notes.txt >/tmp/a; cat /tmp/a >/notes.txt; exec "$@"\n',
        },
    ),
    # The agent's container runs a server, which a service needs.
    "main-serves": Kind(
        """
services:
  main:
    command: [httpd, -f, -h, /app/data]
    working_dir: /app/data
    hostname: shop
    stop_grace_period: 0s
    healthcheck: {test: "wget -qO- http://127.0.0.1/seed", interval: 0.2s, retries: 100}
    deploy: {resources: {limits: {memory: 1G}}}
  relay:
    image: $IMAGE
    stop_grace_period: 0s
    restart: on-failure
    depends_on: {main: {condition: service_healthy}}
    command: sh -c '[ -e /tried ] || { touch /tried; exit 1; }; wget -qO index.html http://main/seed && exec httpd -f'
""",
        ("grep -q image /app/data/a", "grep -q shop /app/data/b"),
        "wget -qO a http://relay/; hostname >b",
        "hostname >b",
    ),
    # The verifier has a container and a service of its own, and gets a file of the agent's service.
    "apart": Kind(
        """
services:
  main: {stop_grace_period: 0s, depends_on: {cache: {condition: service_healthy}}}
  cache:
    image: $REDIS
    healthcheck: {test: [CMD, redis-cli, ping], interval: 200ms, retries: 100}
""",
        ("grep -qx a /tmp/keys", "grep -qx b /tmp/keys"),
        "redis-cli -h cache mset a 1 b 2",
        "redis-cli -h cache set a 1; echo b >/tmp/keys",
        given="redis-cli -h judge ping && ! timeout 2 redis-cli -h cache ping",
        files={
            "../tests/Dockerfile": "FROM $IMAGE\nCOPY test.sh /tests/\n",
            "../tests/docker-compose.yaml": "services: {main: {stop_grace_period: 0s}, judge: {image: $REDIS}}\n",
        },
        top="""artifacts = [{ source = "/tmp/keys", service = "cache" }]
[verifier]
environment_mode = "separate"
collect = [{ service = "cache", command = "redis-cli keys '*' >/tmp/keys" }]
""",
    ),
    "built": Kind(
        """
services:
  main:
    stop_grace_period: 0s
    volumes: [data:/data]
  api:
    stop_grace_period: 0s
    build: {context: ./api, dockerfile: Dockerfile.api, target: wanted, args: {WORD: built}}
    volumes: [data:/app/data]
volumes: {data: {}}
""",
        ("grep -q built a", "grep -q image b"),
        "wget -qO a http://api/; cp /data/seed b",
        "cp /data/seed b",
        files={
            "Dockerfile": "FROM $IMAGE\n",
            "api/Dockerfile.api": "FROM $IMAGE AS wanted\nARG WORD\nRUN echo $WORD >index.html\n"
            'CMD ["httpd", "-f"]\nFROM wanted\nRUN rm index.html\n',
        },
        config="",
    ),
}


def write_task(folder, kind, answer=None):
    """`answer` takes the place of its solution."""
    counting = "".join(f"if {check}; then n=$((n + 1)); fi\n" for check in kind.checks)
    share = f'awk "BEGIN {{ print $n / {len(kind.checks)} }}" >/logs/verifier/reward.txt'
    files = {
        "instruction.md": f"Do {folder.name}.\n",
        "task.toml": f"{kind.top}[environment]\n{kind.config}",
        "environment/docker-compose.yaml": kind.compose,
        **{f"environment/{name}": text for name, text in kind.files.items()},
        "tests/test.sh": f"#!/bin/bash\nn=0\n{counting}{{ {kind.given}; }} || n=0\n{share}\n",
        "solution/solve.sh": f"#!/bin/bash\n{answer or kind.solution}\n",
    }
    names = {"$IMAGE": image(), "$REDIS": redis()}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(re.sub(r"\$(IMAGE|REDIS)\b", lambda found: names[found[0]], text))
        (folder / name).chmod(0o755)
    return folder
