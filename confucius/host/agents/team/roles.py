"""Each role's model, prompt and tools, and the team's other settings."""

from dataclasses import replace
from typing import Any

from confucius.errors import SetupError
from confucius.events.types import GIVE_UP
from confucius.host.agents.team import prompts
from confucius.host.agents.team.entries import ROLES
from confucius.settings import Settings, parse

MOST_CODERS = 26

_EDITOR = "str_replace_based_edit_tool"
# The Coder has every tool. Whatever the others change stays in their own containers.
_TOOLS = {
    "architect": ["code_search", "bash"],
    "researcher": ["code_search", "bash", _EDITOR, "note"],
    "critic": ["code_search", "bash", _EDITOR],
    "verifier": ["bash"],
}
TEAM_ONLY = ("roles", "coders", "critic_rounds", "max_iterations", "turn_timeout", "bus", "remote_roles")
_SHARED = (*TEAM_ONLY, "max_cost", "timeout", "notes", "extensions", "repo", "out", "bundle")


def role_settings(settings: Settings, role: str, seat: int = 0) -> Settings:
    """What a turn runs with, but for its share of the time and the money."""
    choices = _choices(settings, role)
    own = choices[seat % len(choices)]
    tools = _TOOLS.get(role, settings.tools)
    values = {
        **{key: getattr(Settings(), key) for key in TEAM_ONLY},
        "prompt": (role == "coder" and settings.prompt) or prompts.SYSTEM[role],
        # A role's message is the team's, which has the task inside it.
        "task_template": "",
        "tools": [name for name in tools if name in (settings.tools or tools)] or settings.tools,
    }
    if role != "coder":  # only a Coder's answer is a piece of finished work
        values |= {
            "extra_tools": [name for name in ["view_picture"] if settings.asks_for(name)],
            "finish_check": "",
            "finish_review": False,
            "max_send_backs": settings.max_send_backs if own.get("finish_check") else 0,
        }
    return replace(
        settings.for_model(own.get("model", settings.model)), **{**values, **own}
    ).with_prompt_read()


def local_settings(settings: Settings) -> list[Settings]:
    """The settings of each role that runs in this process. Raises SetupError if a team cannot use them."""
    for key, names in {"roles": settings.roles, "remote_roles": settings.remote_roles}.items():
        check_names(list(names), key)
    if not 1 <= settings.coders <= MOST_CODERS:
        raise SetupError(f"coders cannot be {settings.coders}. Give 1 to {MOST_CODERS}.")
    if settings.notes:
        raise SetupError("A team keeps no notes between rollouts. Turn `notes` off, or use the single agent.")
    seats = {role: len(_choices(settings, role)) for role in ROLES}
    local = [role for role in ROLES if role not in settings.remote_roles]
    found = [role_settings(settings, role, seat) for role in local for seat in range(seats[role])]
    if any(each.asks_for(GIVE_UP) for each in (settings, *found)):
        raise SetupError(
            "No role can give up for a team. Leave out the tool give_up, or use the single agent."
        )
    return found


def check_names(names: list[str], where: str) -> None:
    if unknown := [name for name in names if name not in ROLES]:
        raise SetupError(f"{where}: there is no role {unknown[0]!r}. The roles are: {', '.join(ROLES)}.")


def _choices(settings: Settings, role: str) -> list[dict[str, Any]]:
    given, where = settings.roles.get(role, {}), f"roles.{role}"
    choices = []
    for choice in given if role == "coder" and isinstance(given, list) and given else [given]:
        table = {"model": choice} if isinstance(choice, str) else choice
        if not isinstance(table, dict):
            raise SetupError(
                f"{where} cannot be {given!r}. Give a model or a table of settings (for coder, or a list of them)."
            )
        if shared := [key for key in table if key in _SHARED]:
            raise SetupError(f"{where}: {shared[0]} holds for the whole team. Set it outside `roles`.")
        choices.append({key: parse(key, value, where) for key, value in table.items()})
        if "@" in choices[-1].get("base_url", ""):
            raise SetupError(
                f"{where}: its base_url holds a password, and roles are stored. Use the provider's variable."
            )
    return choices
