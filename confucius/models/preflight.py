"""What can be found wrong with a model's servers in seconds, with no completion request."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from confucius.cancellation import Cancellation
from confucius.errors import SetupError
from confucius.models.adapter import Adapter
from confucius.models.failures import Rejected
from confucius.models.providers import PROVIDERS, open_model, resolve_name
from confucius.models.retry import Transient
from confucius.models.transport import Transport
from confucius.settings import Settings
from confucius.text import one_line

# These serve their one model under any name.
_ANY_NAME = ("llamacpp", "sglang")


def preflight(settings: Settings, environ: Mapping[str, str], *, budget: bool = False) -> list[str]:
    """Returns warnings. Raises SetupError if a model has no server that works, or `budget` cannot be kept."""
    warnings = []
    for name in dict.fromkeys(resolve_name(settings, environ, summary=each) for each in (False, True)):
        if name.startswith("replay/"):
            continue
        model = open_model(name, settings, environ, Cancellation())
        assert isinstance(model, Adapter)
        if budget and not model.priced:
            raise SetupError(
                f"The price of {name} is unknown, so --budget cannot be kept. Set `prices`, or leave --budget out."
            )
        if model.has_assumed_price:  # taken for unknown, it would lift max_cost
            warnings.append(
                f"Costs assume the list price of {name}, which on Azure is that of Global Standard. "
                f"If {model.transport.address} charges another, set `prices`."
            )
        warnings += _check_servers(model)
    return warnings


def _check_servers(model: Adapter) -> list[str]:
    warnings: list[str] = []

    def fault_of(url: str) -> SetupError | None:
        transport = model.transport_to(url)
        try:
            warnings.extend(_check(model, transport))
        except SetupError as fault:
            model.servers.report_down(url, lambda: _works(model, transport))
            return fault
        return None

    with ThreadPoolExecutor(min(len(model.servers.urls), 64)) as pool:
        faults = list(filter(None, pool.map(fault_of, model.servers.urls)))
    if len(faults) == len(model.servers.urls):
        raise SetupError(" ".join(map(str, faults)), code=faults[0].code)
    return warnings + [f"{fault} Its share of the rollouts goes to the other servers." for fault in faults]


def _works(model: Adapter, transport: Transport) -> bool:
    with suppress(SetupError):
        _check(model, transport)
        return True
    return False


def _check(model: Adapter, transport: Transport) -> list[str]:
    try:
        listed = transport.listing()
    except Transient as failure:
        raise SetupError(f"{failure} Start the server, or correct `base_url`.", code="connection") from None
    if not PROVIDERS[model.provider].self_hosted:
        return []  # a provider's list leaves out aliases, and deployments
    owners = [entry.get("owned_by") for entry in listed]
    if owners == ["llamacpp"]:
        _check_template(transport)
    names = [str(entry.get("id")) for entry in listed]
    if not names or {model.model, f"{model.model}:latest"} & set(names):
        return []
    said = f"The server at {transport.address} has {one_line(', '.join(names), 300)}, and not {model.model}."
    if "vllm" in owners or (model.provider in ("vllm", "ollama") and owners[0] not in _ANY_NAME):
        raise SetupError(f"{said} Correct the model's name or `base_url`.", code="unknown_model")
    return [said]


def _check_template(transport: Transport) -> None:
    knows_tools = True
    with suppress(Transient, SetupError, Rejected, KeyError, TypeError):
        facts = transport.get(f"{transport.address.removesuffix('/v1')}/props")
        knows_tools = facts["chat_template_caps"]["supports_tools"] or "chat_template_tool_use" in facts
    if not knows_tools:
        raise SetupError(
            f"The chat template of the llama.cpp server at {transport.address} leaves the tools out of the prompt. "
            "Start it with --jinja and a --chat-template-file that knows tools.",
            code="no_tool_calls",
        )
