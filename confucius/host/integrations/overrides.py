"""The settings that a trainer decides, in place of a pool's."""

from collections.abc import Mapping
from typing import Any

from confucius.errors import SetupError
from confucius.host.api.pool import Pool
from confucius.host.api.rollouts import checked_settings


def trainers_settings(pool: Pool, decided: Mapping[str, Any], where: str) -> dict[str, Any]:
    """Returns `decided`. Another value in the pool would be lost, so it is refused."""
    given = pool._settings.keys() & decided.keys()
    own = {key: value for key, value in vars(checked_settings(pool._settings)).items() if key in given}
    sampling = own.pop("sampling", {})
    lost = [key for key, value in own.items() if value != decided[key]]
    lost += [f"sampling.{key}" for key, value in sampling.items() if value != decided["sampling"].get(key)]
    if lost:
        raise SetupError(f"The pool's setting {lost[0]} would be ignored, since {where} decides. Remove it.")
    return dict(decided)


def for_one_row(pool: Pool, why: str) -> dict[str, Any]:
    """The settings that keep a rollout in one row. A pool that asks for several is refused."""
    if not pool._agent.one_conversation:
        raise SetupError(f"{why}, and the pool's `agent` makes several. Use the single agent.")
    if pool._settings.get("compaction", "off") != "off":
        raise SetupError(f"{why}, and the pool's setting compaction makes several. Remove it.")
    return {"compaction": "off"}
