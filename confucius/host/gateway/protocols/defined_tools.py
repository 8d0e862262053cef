"""Tools that a vendor defines and the agent runs. Any other vendor's model needs a description and a schema."""

from confucius.events.types import Json

_TEXT, _NUMBER = {"type": "string"}, {"type": "integer"}
_EDITS = {
    "path": _TEXT,
    "view_range": {"type": "array", "items": _NUMBER},
    "file_text": _TEXT,
    "old_str": _TEXT,
    "new_str": _TEXT,
    "insert_line": _NUMBER,
    "insert_text": _TEXT,
}
_EDITING = (
    "`view` shows `path`, or its lines `view_range` (first and last, from 1). `create` writes `file_text`. "
    "`str_replace` puts `new_str` in place of `old_str`, which must occur once. "
    "`insert` adds `insert_text` after the line `insert_line` (0 for the top)."
)


def _schema(properties: Json, *required: str) -> Json:
    return {"properties": properties, "required": list(required)}


def _one_of(*words: str) -> Json:
    return _TEXT | {"enum": list(words)}


_COMMANDS = ("view", "create", "str_replace", "insert")
_EDITOR = (
    f"Views and edits files. {_EDITING}",
    _schema({"command": _one_of(*_COMMANDS), **_EDITS}, "command", "path"),
)

CLAUDE = {
    "bash_20250124": (
        "Runs `command` in a bash shell that keeps its state between calls. `restart` starts a new shell.",
        _schema({"command": _TEXT, "restart": {"type": "boolean"}}),
    ),
    "text_editor_20250124": _EDITOR,
    "text_editor_20250429": _EDITOR,
    "text_editor_20250728": _EDITOR,
    "memory_20250818": (
        f"Keeps notes in files under /memories. {_EDITING} `delete` removes `path`. "
        "`rename` moves `old_path` to `new_path`.",
        _schema(
            {
                "command": _one_of(*_COMMANDS, "delete", "rename"),
                **_EDITS,
                "old_path": _TEXT,
                "new_path": _TEXT,
            },
            "command",
        ),
    ),
}
OPENAI = {
    "shell": (
        "Runs each of `commands` in a shell.",
        _schema({"commands": {"type": "array", "items": _TEXT}, "timeout_ms": _NUMBER}, "commands"),
    ),
    "apply_patch": (
        "Creates, updates or deletes the file `path`. For a new file, each line of `diff` begins with +. For an "
        "update, each hunk begins with a line @@, and each of its lines with a space, - or +.",
        _schema(
            {"type": _one_of("create_file", "update_file", "delete_file"), "path": _TEXT, "diff": _TEXT},
            "type",
            "path",
        ),
    ),
}
