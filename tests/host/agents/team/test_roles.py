from dataclasses import replace

import pytest

from confucius import AgentCluster, DockerSidecarManager
from confucius.errors import SetupError
from confucius.host.agents.team.agent import Team
from confucius.host.agents.team.entries import ROLES
from confucius.host.agents.team.roles import role_settings
from confucius.host.agents.team.work import Review, read_decision, read_reproduction, read_review, read_tests
from confucius.host.gateway.gateway import Gateway
from confucius.settings import Settings
from confucius.tools.catalog import load_tools
from tests.support.runs import confucius
from tests.support.tasks import own_row, write_rows


def test_each_role_has_its_own_prompt_and_real_tools():
    own = {role: role_settings(Settings(), role) for role in ROLES}
    assert len({each.prompt for each in own.values()}) == 5
    tools = {role: set(load_tools(each, [])) for role, each in own.items()}
    assert len(set(map(frozenset, tools.values()))) == 5
    assert "code_search" in tools["researcher"] and all(each <= tools["coder"] for each in tools.values())
    assert role_settings(Settings(tools=["bash", "watch"]), "critic").tools == ["bash"]


def test_only_a_coder_is_checked_before_it_finishes_unless_a_role_asks():
    given = {"finish_check": "make", "finish_review": True, "extra_tools": ["apply_patch", "view_picture"]}
    team = Settings(prompt_extra="Be brief.", roles={"researcher": {"finish_check": "ls"}}, **given)
    coder, critic, researcher = (role_settings(team, role) for role in ("coder", "critic", "researcher"))
    assert given.items() <= vars(coder).items() and critic.prompt_extra == "Be brief."
    assert (critic.max_send_backs, critic.finish_review, critic.extra_tools) == (0, False, ["view_picture"])
    assert (researcher.max_send_backs, researcher.finish_check) == (3, "ls")


def test_roles_take_their_own_models_but_not_the_address_or_price_of_another():
    roles = {"critic": {"model": "openai/b", "effort": "high"}, "coder": ["vllm/a", "vllm/c"]}
    team = Settings(
        model="vllm/a", base_url="http://127.0.0.1:1", prices={"input": 1, "output": 2}, roles=roles
    )
    critic, *coders = (
        role_settings(team, "critic"),
        *(role_settings(team, "coder", seat) for seat in range(3)),
    )
    assert (critic.model, critic.effort, critic.base_url, critic.prices) == ("openai/b", "high", "", {})
    assert [(each.model, bool(each.prices)) for each in coders] == [
        ("vllm/a", 1),
        ("vllm/c", 0),
        ("vllm/a", 1),
    ]
    assert role_settings(team, "architect").base_url == coders[1].base_url == team.base_url
    tagged = replace(team, weights_version="7")
    assert [role_settings(tagged, "coder", seat).weights_version for seat in (0, 1)] == ["7", ""]


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"roles": {"tester": "a/b"}}, "no role 'tester'"),
        ({"roles": {"critic": ["a/b"]}}, "roles.critic cannot be"),
        ({"roles": {"critic": {"modle": "a/b"}}}, "Did you mean 'model'"),
        ({"roles": {"critic": {"max_cost": 1}}}, "whole team"),
        ({"roles": {"coder": {"extensions": ["mine.py"]}}}, "whole team"),
        ({"roles": {"critic": {"base_url": "http://a:b@127.0.0.1"}}}, "password"),
        ({"roles": {"critic": "nowhere/model"}}, "no known provider"),
        ({"coders": 0}, "coders cannot be 0"),
        ({"notes": True}, "no notes"),
        ({"remote_roles": ["coder"]}, "needs a bus"),
    ],
)
def test_mistakes_show_before_any_container(tmp_path, settings, error):
    (tmp_path / "script.json").write_text("[]")
    with pytest.raises(SetupError, match=error):
        Team().check(Settings(model=f"replay/{tmp_path}/script.json", **settings), Gateway())


def test_mistakes_in_a_program_or_a_command(tmp_path):
    (tmp_path / "script.json").write_text("[]")
    rows = write_rows(tmp_path / "rows.jsonl", [own_row(image="unused", repo="example/calc")])
    cluster = AgentCluster(model=f"replay/{tmp_path}/script.json")
    for mistake, error in [
        (lambda: AgentCluster(codres=2), "Did you mean 'coders'"),
        (lambda: DockerSidecarManager(memory="2g"), "Give a number"),
        (lambda: cluster.resolve_issue("example/calc", "calc-2", tasks=rows), "nearest id is calc-1"),
        (lambda: cluster.resolve_issue("sympy/sympy", "calc-1", tasks=rows), "belongs to example/calc"),
    ]:
        with pytest.raises(SetupError, match=error):
            mistake()
    assert "--bus HOST:PORT" in confucius("team-worker", "--out", tmp_path).stderr


def test_answers_are_read_as_models_write_them():
    decision = read_decision(
        'Not {"next": "finish"} yet.\n```json\n{"next": "Code", "plan": ["a", "b"], "base": null}```'
    )
    assert (decision.next, decision.plan, decision.base) == ("code", "a\nb", "")
    text = '{"reproduction": "sh <<E\nf() { :; }\nE", "tests": "pytest", "more": {"x": 1}} That is all.'
    assert (read_reproduction(text), read_tests(text)) == ("sh <<E\nf() { :; }\nE", ["pytest"])
    assert read_review('{"verdict": "approve", "score": "11", "feedback": "Good."}') == Review(
        True, 10, "Good."
    )
    assert read_review('{"verdict": "revise", "score": NaN}').score == 0
    assert read_tests('{"tests": [1, null, "a", "a", {}]}') == ["a"]
