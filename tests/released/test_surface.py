"""A program written against a release keeps working. A line leaves `surface.txt` only with an upgrade step."""

from pathlib import Path

from tests.released.surface import command_facts, python_facts, python_names
from tests.support.runs import CHECKOUT

PROMISED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())
TODAY = {*python_facts(), *command_facts()}


def test_nothing_promised_has_gone_or_moved():
    assert {fact for fact in PROMISED if not fact.endswith(" required")} - TODAY == set()


def test_no_promised_call_needs_a_further_argument():
    calls = {_call_of(fact) for fact in PROMISED if "(" in fact or fact.startswith("confucius ")}
    calls |= {fact for fact in PROMISED if fact.count(".") > 1 and not fact.rpartition(".")[2].istitle()}
    needed = {fact for fact in TODAY if fact.endswith(" required") and _call_of(fact) in calls}
    assert needed - PROMISED == set()


def test_what_is_public_is_pinned_and_listed():
    names = {title for title, _ in python_names()}
    assert (names | set(command_facts())) - PROMISED == set()
    listed = (CHECKOUT / "docs/api.md").read_text()
    assert [name for name in names if f"`{name.split('.')[-1]}`" not in listed] == []


def _call_of(fact):
    return fact.partition("(")[0] if "(" in fact else " ".join(fact.split()[:2])
