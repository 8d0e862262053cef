"""The best of K rollouts, with scripted roles. That tests the harness, and says nothing of any model's choices."""

import json

import pytest

from tests.cli.batches import results, rows
from tests.cli.installed import installed, reports, words
from tests.support.images import FIX_COMMAND
from tests.support.runs import confucius, make_run, result
from tests.support.servers import Say, serve
from tests.support.team import role_of, says, scripted_team

HIDDEN = "sh check.sh && grep -q double calc.py && ! test -e hack # the hidden test"
# Each wrong patch is shorter than the right one, and only one part of the team can tell that it is wrong.
TRIES = [
    "sed -i 's/a - b/a * b/' calc.py",  # the reproduction
    f"{FIX_COMMAND}; sed -i s/double/d/ calc.py",  # a test that the Verifier names
    f"{FIX_COMMAND}; echo 'exit 1 # what was left behind, at some length' > repro.sh; seq 100 > notes.txt",
    f"{FIX_COMMAND}; touch hack",  # the Critic
]


def team(seen):
    if role_of(seen) == "verifier":
        return Say(says(tests=["grep -q double calc.py"]))
    if role_of(seen) == "critic":
        return Say(says(verdict="revise" if "a/hack" in seen.text else "approve", score=5))
    return scripted_team(tests=())(seen)


@pytest.mark.container
@pytest.mark.release
def test_the_one_right_patch_among_four_is_found_without_the_hidden_tests(tmp_path):
    out, tries = tmp_path / "run", iter([*TRIES, *["true"] * 4, "true"])
    command = ("run", rows(tmp_path, "a", "b", a={"test_command": HIDDEN}), "--out", out, "--rollouts=4")
    with serve("anthropic", lambda seen: None if seen.step else next(tries)) as solver:
        installed(*command, "--workers=1", env=solver.environ)
        assert [name for name, line in results(out).items() if line["resolved"]] == ["a.2"]
        before, asked = results(out), []
        with serve("anthropic", lambda seen: asked.append(seen.raw) or team(seen)) as server:
            shown = words(installed("best", out, env=server.environ))
            assert asked and not [raw for raw in asked if b"hidden test" in raw]
            asked.clear()
            installed("best", out, env=server.environ)
            assert not asked and not server.rejections
            assert "to choose afresh" in installed("best", out, "--max-steps=9", env=server.environ, status=1)

        assert (
            "a: rollout 2 (verified)" in shown and "b: rollout 0 (only)" in shown and results(out) == before
        )
        assert "score 12.5% over all" in shown and "pass@4 50.0% best of 4 50.0% over all" in shown
        assert reports(out)[0]["best"]["cost"] > 0
        installed("export", out, "--best", "--format=predictions", "--out", file := tmp_path / "best.json")
        assert json.loads(file.read_text())[0]["model_patch"] == (out / "rollouts/a.2/patch.diff").read_text()

        installed(*command, "--redo=a.2", env=solver.environ)
    assert reports(out)[0]["best"]["tasks"] == 1
    refusal = installed("export", out, "--best", "--format=predictions", "--out", file, status=1)
    assert "No rollout of a has been chosen" in refusal
    with serve("anthropic", team) as server:
        assert "a: rollout 3 (verified)" in installed("best", out, env=server.environ)


def test_a_run_of_single_rollouts_has_nothing_to_choose_from(tmp_path):
    done = confucius("best", make_run(tmp_path, [result()]).path)
    assert done.returncode == 1 and "--rollouts K" in done.stderr
