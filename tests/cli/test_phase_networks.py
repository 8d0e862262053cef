"""Each phase of a Harbor task has the network that the task gives it."""

import pytest

from tests.cli.batches import replay, results, rewards, succeed
from tests.support import harbor_services
from tests.support.harbor_kinds import SEPARATE, Kind, as_one_command, scores, step, steps, write_task

pytestmark = [pytest.mark.container, pytest.mark.every_engine]

OFF = 'network_mode = "no-network"\n'
# Whether the start, the agent and the tests are online.
CASES = {
    "verifier-offline": (f"[verifier]\n{OFF}", "on on off"),
    "agent-offline": (f"[agent]\n{OFF}", "on off on"),
    "separate": (f"[agent]\n{OFF}{SEPARATE}{OFF}", "on off off"),
    "steps": (
        f"{steps('one')}[steps.agent]\n{OFF}{steps('two')}[steps.verifier]\n{OFF}",
        "on off on on on off",
    ),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.release_cases("agent-offline", "separate", "steps")
def test_each_phase_has_its_own_network(tmp_path, outside, case):
    config, phases = CASES[case]
    note = f"if {outside.replace('timeout 5', 'timeout 2')} >/dev/null; then echo on; else echo off; fi >>/app/seen"
    test = scores(f'{note}; [ "$(xargs </app/seen)" = "{phases}" ]')
    environment = f'docker_image = "{harbor_services.image()}"\n'
    if case == "steps":
        files = step("one", note, setup=note) | step("two", setup=note) | {"tests/test.sh": test}
        answer = dict.fromkeys(("one", "two"), note)
    else:
        files, answer = {"tests/test.sh": test}, note
        environment += f"[environment.healthcheck]\ncommand = '{note}'\n"
    kind = Kind(f'artifacts = ["/app/seen"]\n{config}', files, answer, "", environment=environment)
    model = replay(tmp_path, as_one_command(answer))
    succeed("run", write_task(tmp_path / "task", kind), "--out", out := tmp_path / "run", model)
    assert rewards(out) == {"task.0": 1}, results(out)
