from confucius.cli.steps import _lines
from confucius.events.types import Result


def test_an_edits_error_shows_its_first_line_and_a_commands_its_last():
    edit = Result("id", "str_replace_based_edit_tool", "old_str does not occur.\n  1\tnearby", is_error=True)
    command = Result("id", "bash", "working\n[The command was stopped.]", is_error=True)
    assert _lines(edit, 1) == ["  error: old_str does not occur."]
    assert _lines(command, 1) == ["  error: [The command was stopped.]"]
