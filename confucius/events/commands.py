"""What a tool call does, in a shell's words, whichever agent's tool it is."""

from confucius.events.types import ToolCall

SHELLS = ("bash", "Bash", "shell", "shell_command", "exec_command", "local_shell")

_COMMANDS = ("command", "cmd", "chars")
_PATHS = ("file_path", "filePath", "path")
# Other agents' tools that read, and the command that would do the same.
_LOOKUPS = {"read": "cat", "list": "ls", "ls": "ls", "glob": "find", "grep": "rg"}


def command_of(call: ToolCall) -> str:
    """The command that it runs, or what it types into one."""
    given = next((call.arguments[key] for key in _COMMANDS if key in call.arguments), "")
    if not isinstance(given, list):
        return str(given)
    words = list(map(str, given))
    return words[2] if len(words) == 3 and words[1] in ("-c", "-lc") else " ".join(words)


def lookup_of(call: ToolCall) -> str:
    """For a tool that reads or searches files."""
    program = "cat" if call.arguments.get("command") == "view" else _LOOKUPS.get(call.name.lower())
    if not program:
        return ""
    path = next((str(call.arguments[key]) for key in _PATHS if key in call.arguments), "")
    patterns = [str(call.arguments[key]) for key in ("pattern", "glob", "include") if key in call.arguments]
    if not path and patterns and patterns[0].startswith("/*"):
        path = "/"
    return " ".join([program, path, *patterns])
