"""Small tasks that use the whole of Harbor's format, with the rewards that Harbor gives for three answers to each."""

import json
import re
from typing import NamedTuple

from tests.support import images

ANSWERS = ("solution", "partial", "nothing")
REWARD = "/logs/verifier/reward.txt"
SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'


class Kind(NamedTuple):
    """In a text, IMAGE is the task's image, and JUDGE one that holds its own tests."""

    config: str
    files: dict
    # A command, or one for each step by its name.
    solution: str | dict
    partial: str | dict
    rewards: tuple = (1, 0.5, 0)  # for each of ANSWERS
    environment: str = 'docker_image = "IMAGE"\n'


def scores(*checks, given="true"):
    """A test.sh whose reward is the share of the checks that hold. It is 0 unless `given` does."""
    counting = "".join(f"if {check}; then n=$((n + 1)); fi\n" for check in checks)
    share = f'awk "BEGIN {{ print $n / {len(checks)} }}"'
    return f"#!/bin/bash\nn=0\n{counting}{{ {given}; }} || n=0\n{share} >{REWARD}\n"


def base():
    """Only Docker runs a script in a test's image, so only there has it users."""
    users = "useradd -m dev; useradd -m judge; chmod 777 /app" if images.on_docker() else None
    return images.derive(
        images.debian(), files={"/app/old": "old\n"}, run=users, workdir="/app", name="harbor"
    )


def judge():
    test = scores("[ -e /app/a ]", "[ -e /logs/artifacts/b ]", given="[ $PWD$(id -un) = /srvjudge ]")
    return images.derive(base(), files={"/tests/test.sh": test}, workdir="/srv", user="judge", name="judge")


def step(name, *checks, given="true", setup=""):
    files = {"instruction.md": f"# canary\nDo the step {name}.\n", "workdir/step": name}
    files |= {"tests/test.sh": scores(*checks, given=given)} if checks else {}
    files |= {"workdir/setup.sh": setup} if setup else {}
    return {f"steps/{name}/{path}": text for path, text in files.items()}


def steps(*names):
    return "".join(f'[[steps]]\nname = "{name}"\n' for name in names)


KINDS = {
    "apart": Kind(
        f'artifacts = ["/app/a", "/app/b"]\n{SEPARATE}',
        {"tests/test.sh": scores("grep -q 1 a", "[ -x b ]", given="[ -e old -a ! -e c ]")},
        "echo 1 >a; install /dev/null b; touch c; rm old",
        "echo 1 >a; touch b",
    ),
    "own-image": Kind(
        'artifacts = ["/app/a"]\n[verifier.environment]\ndocker_image = "JUDGE"\n',
        {},
        "touch a /logs/artifacts/b",
        "touch /logs/artifacts/b",
    ),
    "tests-dockerfile": Kind(
        'artifacts = ["/app"]\n[verifier]\nuser = "judge"\nenv = { B = "b" }\n'
        '[verifier.environment]\nworkdir = "/opt"\nenv = { A = "a", B = "x" }\n',
        {
            "tests/Dockerfile": "FROM IMAGE\nCOPY check.sh /tests/test.sh\n",
            "tests/check.sh": scores(
                "[ -e /app/a ]", "[ ! -e /app/old ]", given="[ $A$B$OWN$PWD$(id -un) = ab/optjudge ]"
            ),
        },
        "touch $OWN; rm old",
        "touch $OWN",
        environment='docker_image = "IMAGE"\nenv = { OWN = "a" }\n',
    ),
    "exclusions": Kind(
        'artifacts = [{ source = "/app/out/", destination = "kept", exclude = ["*.tmp", "cache", "./top"] },\n'
        f'  {{ source = "/app/old", destination = "kept/second" }}, "/app/odd"]\n{SEPARATE}',
        {
            "tests/test.sh": scores(
                '[ "$(cd out; find | sort | xargs)" = ". ./in ./sub ./sub/a b ./sub/cached ./sub/top" ]',
                "grep -q 1 out/in",
                given='grep -q old old && [ -z "$(ls odd)" ]',
            )
        },
        "echo new >old; mkdir -p out/sub/cache; cd out; touch top sub/{top,x.tmp,cached,cache/y}\n"
        "echo 1 >'sub/a b'; ln -s 'sub/a b' in; mkdir ../odd; cd ../odd; ln -s /etc/passwd far; mkfifo pipe",
        "mkdir out; echo 1 >out/in",
    ),
    "collect": Kind(
        f'artifacts = ["/tmp/seen"]\n{SEPARATE}[[verifier.collect]]\ncommand = "exit 3"\n'
        '[[verifier.collect]]\nuser = "dev"\ncommand = "{ id -un; ls; pgrep -xf \'sleep 77\' | wc -l; } >/tmp/seen"\n',
        {
            "tests/test.sh": scores(
                "grep -qx a /tmp/seen", "grep -qx 1 /tmp/seen", given="grep -q dev /tmp/seen"
            )
        },
        "touch a; nohup sleep 77 >/dev/null 2>&1 &",
        "touch a",
    ),
    "collect-in-place": Kind(
        '[[verifier.collect]]\ncommand = "ls >>/tmp/seen"\n',
        {"tests/test.sh": scores("[ $(grep -cx a /tmp/seen) = 1 ]", "grep -qx b /tmp/seen")},
        "touch a b",
        "touch a",
    ),
    "ready-image": Kind(
        '[verifier]\nenv = { KEY = "${PARITY_KEY}", OTHER = "${PARITY_UNSET:-default}" }\n',
        {
            "environment/data/seed": "seed\n",
            "tests/test.sh": scores("cmp a data/seed", "[ -e b ]", given="[ $KEY$OTHER = passeddefault ]"),
        },
        "cp data/seed a; touch b",
        "cp data/seed a",
    ),
    "steps-mean": Kind(
        steps("one", "two") + '[steps.verifier]\nuser = "judge"\nenv = { A = "a" }\n'
        '[steps.healthcheck]\ncommand = "test -e ready"\ninterval_sec = 0.2\nretries = 100\n',
        step("one", "[ -e a ]", "[ -e b ]", given="[ -e /tests/shared -a ! -e made ]")
        | step(
            "two",
            "[ -e c ]",
            "pgrep -xf 'sleep 77'",
            given="[ $A$(id -un) = ajudge -a -e /tests/shared ]",
            setup="touch made; (sleep 1; touch ready) >/dev/null 2>&1 &",
        )
        | {"tests/shared": ""},
        {"one": "touch a b; nohup sleep 77 >/dev/null 2>&1 &", "two": "[ -e ready ] && cp made c"},
        {"one": "touch a", "two": "true"},
        (1, 0.25, 0),
    ),
    "steps-threshold": Kind(
        steps("one") + "min_reward = 0.5\n" + steps("two") + "min_reward = 1.0\n" + steps("three"),
        step("one", "[ -e a ]")
        | step("two", "[ -e b ]", "true")
        | step("three")
        | {"tests/test.sh": scores("true")},
        {"one": "touch a", "two": "touch b", "three": "true"},
        {"one": "touch a", "two": "true", "three": "true"},
        (1, 0.75, 0),
    ),
    "steps-final": Kind(
        'multi_step_reward_strategy = "final"\n'
        + steps("one")
        + "min_reward = { style = 1 }\n"
        + steps("two"),
        step("one")
        | step("two", "[ -e b ]", "[ -e c ]")
        | {
            "steps/one/tests/test.sh": "#!/bin/bash\ns=$(ls | grep -cx a)\n"
            'echo "{\\"reward\\": 0.25, \\"style\\": $s}" >/logs/verifier/reward.json\n'
        },
        {"one": "touch a", "two": "touch b c"},
        {"one": "touch a", "two": "touch b"},
        (1, 0.5, 0.25),
    ),
    "steps-apart": Kind(
        f'artifacts = ["/app/a"]\n{SEPARATE}{steps("one", "two")}artifacts = ["/app/b"]\n'
        f'{steps("three")}[steps.verifier]\nenvironment_mode = "shared"\n',
        step("one", "[ -e a -a ! -e b ]") | step("two", "[ -e a ]", "[ -e b ]") | step("three", "[ -e c ]"),
        {"one": "touch a b", "two": "touch c", "three": "true"},
        {"one": "touch a", "two": "true", "three": "true"},
    ),
}


def write_task(folder, kind, answer=None):
    """With `answer`, that stands in for the task's solution."""
    answer = kind.solution if answer is None else answer
    solutions = (
        {f"steps/{name}/": each for name, each in answer.items()}
        if isinstance(answer, dict)
        else {"": answer}
    )
    files = {
        "task.toml": f"{kind.config}[environment]\n{kind.environment}",
        **({} if isinstance(answer, dict) else {"instruction.md": f"Do {folder.name}.\n"}),
        **{f"{place}solution/solve.sh": f"#!/bin/bash\n{each}\n" for place, each in solutions.items()},
        **kind.files,
    }
    (folder / "environment").mkdir(parents=True)
    for name, text in files.items():
        text = re.sub("IMAGE|JUDGE", lambda found: base() if found[0] == "IMAGE" else judge(), text)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)
    return folder


def write_tasks(folder, *names):
    for name in names:
        write_task(folder / name, KINDS[name])
    return folder


def as_one_command(answer):
    """A scripted model says the same in each step, so its command looks which step it is in."""
    if isinstance(answer, dict):
        return (
            "case $(cat step) in\n"
            + "".join(f"{name}) {each}\n;;\n" for name, each in answer.items())
            + "esac"
        )
    return answer


def answering(folder, answer, names):
    """The option for a scripted model that gives that one of ANSWERS."""
    (scripts := folder / f"scripts-{answer}").mkdir()
    for name in names:
        command = as_one_command(getattr(KINDS[name], answer, "true"))
        (scripts / f"{name}.json").write_text(json.dumps([command]))
    return f"--model=replay/{scripts}"


def expected(answer, names):
    return {f"{name}.0": KINDS[name].rewards[ANSWERS.index(answer)] for name in names}
