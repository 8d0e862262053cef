"""The SDKs' clients: one for each server and credential, shared by every rollout in the process."""

import gc
import os
import ssl
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from confucius.errors import SetupError
from confucius.models.credentials import is_provider_variable
from confucius.models.files import find_file
from confucius.models.providers import PROVIDERS, credential, resolve_name
from confucius.models.proxies import proxy_for
from confucius.settings import Settings

# Makes the HTTP client for a server's URL.
Http = Callable[[str], Any]

_SETTINGS = ("AWS_REGION", "AWS_DEFAULT_REGION", "CLOUD_ML_REGION", "CONFUCIUS_RUNTIME", "SSL_CERT_FILE")
_clients: dict[object, Any] = {}
_lock = threading.Lock()


def client_for(provider: str, url: str, ca_file: str, environ: Mapping[str, str]) -> Any:
    """An `anthropic` or `openai` client that never retries. With no `url`, `anthropic` picks one."""
    variables = {
        name: value.strip()
        for name, value in environ.items()
        if (is_provider_variable(name) or name in _SETTINGS) and value.strip()
    }
    ca_file = ca_file and str(find_file(ca_file, environ))
    proxies = {item for item in os.environ.items() if item[0].lower().endswith("_proxy")}
    key = (provider, url, ca_file, frozenset(variables.items() | proxies))
    with _lock:
        if key not in _clients:
            _unset_blank_variables()
            with _loading(PROVIDERS[provider].sdk):
                _clients[key] = _make(provider, url, ca_file, variables)
        return _clients[key]


def load_sdk(settings: Settings, environ: Mapping[str, str]) -> None:
    """The slow part of making the model's first client, for a caller who has to wait for something else."""
    with suppress(SetupError):  # it is raised again when the model is opened
        if provider := PROVIDERS.get(resolve_name(settings, environ).partition("/")[0]):
            with _lock, _loading(provider.sdk):
                _unset_blank_variables()
                import_module(provider.sdk)


def renew(provider: str, client: Any) -> bool:
    """Has the client read its credentials again. False if they are a variable's value, and not a file's or a role's."""
    if provider == "bedrock" and not (client.api_key or client.aws_access_key):
        # The SDK keeps one boto3 session for the life of the process, and with it the keys that it first read.
        import_module("anthropic._cloud_clients.aws._auth")._get_session.cache_clear()
        return True
    if provider == "vertex" and not client.access_token:
        client.credentials = None
        return True
    # The SDK has dropped a profile's token once it was rejected.
    return provider == "anthropic" and client.credentials is not None


def _unset_blank_variables() -> None:
    """`-e NAME=$UNSET` leaves an empty value, which the SDKs would take for a key, a profile or a server."""
    for name in list(os.environ):
        if is_provider_variable(name) and not os.environ[name].strip():
            del os.environ[name]


@contextmanager
def _loading(sdk: str) -> Iterator[None]:
    """An SDK's thousands of classes live for ever: spare the collector from walking them again and again."""
    if sdk in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _make(provider: str, url: str, ca_file: str, environ: Mapping[str, str]) -> Any:
    import httpx2

    variable, key = credential(PROVIDERS[provider], environ)
    if not (key.isascii() and key.isprintable()):
        raise SetupError(
            f"{variable} holds a character that no key has. Copy the key again.", code="credentials"
        )

    def http(server: str) -> Any:
        proxy = proxy_for(server)
        try:
            return import_module(PROVIDERS[provider].sdk).DefaultHttpxClient(
                verify=_trust(server, ca_file, environ),
                # A connection outlives most tool calls, so that a step seldom pays for a handshake.
                limits=httpx2.Limits(
                    max_connections=None, max_keepalive_connections=None, keepalive_expiry=50
                ),
                proxy=proxy and proxy.url,
                trust_env=False,
            )
        except (ImportError, ValueError, httpx2.InvalidURL) as error:
            if not proxy:
                raise
            why = (
                "SOCKS needs the package socksio" if isinstance(error, ImportError) else "its form is unknown"
            )
            raise SetupError(f"Cannot use {proxy}: {why}. {proxy.advice}") from None

    make = {
        "anthropic": _anthropic,
        "bedrock": _bedrock,
        "vertex": _vertex,
        "azure": _azure,
        "openai": _openai,
    }
    return make.get(provider, _compatible)(url, variable, key, http, environ)


def _anthropic(url: str, variable: str, key: str, http: Http, environ: Mapping[str, str]) -> Any:
    import anthropic

    argument = {
        "ANTHROPIC_API_KEY": "api_key",
        "ANTHROPIC_AUTH_TOKEN": "auth_token",
        "ANTHROPIC_PROFILE": "profile",
    }.get(variable)
    given: dict[str, Any] = {argument: key} if argument else {}
    try:
        return anthropic.Anthropic(
            base_url=url or None,
            max_retries=0,
            open_telemetry=False,
            http_client=http(url or "https://api.anthropic.com"),
            default_headers=_headers(environ.get("ANTHROPIC_CUSTOM_HEADERS", "")),
            **given,
        )
    except anthropic.AnthropicError as error:
        raise SetupError(f"Cannot use {variable}: {' '.join(str(error).split())} Correct it.") from None


def _bedrock(url: str, variable: str, key: str, http: Http, environ: Mapping[str, str]) -> Any:
    import anthropic

    region = environ.get("AWS_REGION") or environ.get("AWS_DEFAULT_REGION")
    given: dict[str, Any]
    if variable == "AWS_BEARER_TOKEN_BEDROCK":
        given = {"api_key": key}
    elif variable == "AWS_ACCESS_KEY_ID":
        if "AWS_SECRET_ACCESS_KEY" not in environ:
            raise SetupError(
                "AWS_ACCESS_KEY_ID is set without AWS_SECRET_ACCESS_KEY. Set both.", code="credentials"
            )
        given = {
            "aws_access_key": key,
            "aws_secret_key": environ["AWS_SECRET_ACCESS_KEY"],
            "aws_session_token": environ.get("AWS_SESSION_TOKEN"),
        }
    else:
        given = {"aws_profile": key or None}
    from_chain = "aws_profile" in given
    config = environ.get("AWS_CONFIG_FILE") or os.path.expanduser("~/.aws/config")
    if from_chain or (not region and os.path.exists(config)):
        profile_region = _read_aws_profile(environ.get("AWS_PROFILE"), needs_credentials=from_chain)
        region = region or profile_region
    region = region or "us-east-1"
    return anthropic.AnthropicBedrock(
        base_url=url or None,
        aws_region=region,
        max_retries=0,
        open_telemetry=False,
        http_client=http(url or f"https://bedrock-runtime.{region}.amazonaws.com"),
        default_headers=_headers(environ.get("ANTHROPIC_CUSTOM_HEADERS", "")),
        **given,
    )


def _read_aws_profile(profile: str | None, *, needs_credentials: bool) -> str | None:
    """The profile's region. Missing credentials are reported here, rather than in the middle of a call."""
    from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
    from botocore.session import Session  # type: ignore[import-untyped]

    fix = "Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID with AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
    try:
        session = Session(profile=profile)
        if needs_credentials and session.get_credentials() is None:
            raise SetupError(f"No credentials for Bedrock. {fix}", code="credentials")
        region: str | None = session.get_config_variable("region")
    except (BotoCoreError, ClientError) as error:
        raise SetupError(
            f"Cannot read the AWS profile: {' '.join(str(error).split())}. {fix}", code="credentials"
        ) from None
    return region


def _vertex(url: str, variable: str, key: str, http: Http, environ: Mapping[str, str]) -> Any:
    import anthropic

    if not (project := environ.get("ANTHROPIC_VERTEX_PROJECT_ID")):
        raise SetupError("No Google Cloud project is named for Vertex. Set ANTHROPIC_VERTEX_PROJECT_ID.")
    token = key if variable == "CLOUDSDK_AUTH_ACCESS_TOKEN" else None
    if not (token or (find_spec("google") and find_spec("google.auth"))):
        raise SetupError(
            "No credentials for Vertex. Set CLOUDSDK_AUTH_ACCESS_TOKEN to what `gcloud auth print-access-token` "
            "prints, or let Google's library find them: pip install 'confucius-agent[vertex]'",
            code="credentials",
        )
    return anthropic.AnthropicVertex(
        base_url=url or None,
        project_id=project,
        region=environ.get("CLOUD_ML_REGION", "global"),
        access_token=token,
        max_retries=0,
        open_telemetry=False,
        http_client=http(url or "https://aiplatform.googleapis.com"),
        default_headers=_headers(environ.get("ANTHROPIC_CUSTOM_HEADERS", "")),
    )


def _openai(url: str, variable: str, key: str, http: Http, environ: Mapping[str, str]) -> Any:
    import openai

    return openai.OpenAI(
        base_url=url,
        api_key=key,
        organization=environ.get("OPENAI_ORG_ID"),
        project=environ.get("OPENAI_PROJECT_ID"),
        max_retries=0,
        http_client=http(url),
        default_headers=_headers(environ.get("OPENAI_CUSTOM_HEADERS", "")),
    )


def _azure(url: str, variable: str, key: str, http: Http, environ: Mapping[str, str]) -> Any:
    import openai

    version = environ.get("OPENAI_API_VERSION", "v1")
    root = url.removesuffix("/v1").removesuffix("/openai")
    given: dict[str, Any] = {"api_key" if variable == "AZURE_OPENAI_API_KEY" else "azure_ad_token": key}
    return openai.AzureOpenAI(
        base_url=f"{root}/openai/v1" if version in ("v1", "preview") else f"{root}/openai",
        api_version=version,
        max_retries=0,
        http_client=http(url),
        default_headers=_headers(environ.get("OPENAI_CUSTOM_HEADERS", "")),
        **given,
    )


def _compatible(url: str, variable: str, key: str, http: Http, environ: Mapping[str, str]) -> Any:
    import openai

    # The SDK finds OpenAI's key, account and headers by itself. Another company's server gets none of them.
    ambient = [
        "OpenAI-Organization",
        "OpenAI-Project",
        *_headers(os.environ.get("OPENAI_CUSTOM_HEADERS", "")),
    ]
    headers: dict[str, Any] = {name: openai.omit for name in ambient if name.lower() != "authorization"}
    key = key or "EMPTY"
    return openai.OpenAI(
        base_url=url,
        api_key=key,
        max_retries=0,
        http_client=http(url),
        default_headers={**headers, "Authorization": f"Bearer {key}"},
    )


def _headers(lines: str) -> dict[str, str]:
    pairs = (line.partition(":") for line in lines.splitlines())
    return {name.strip(): value.strip() for name, colon, value in pairs if colon}


def _trust(url: str, ca_file: str, environ: Mapping[str, str]) -> ssl.SSLContext:
    """Verification is always on. It trusts the machine's CAs, the bundle's, and `ca_file`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if url.startswith("http://"):
        return context
    context.load_default_certs()
    bundled = Path(environ.get("CONFUCIUS_RUNTIME", os.devnull), "cacert.pem")
    if bundled.is_file():
        context.load_verify_locations(bundled)
    elif not ssl.get_default_verify_paths().cafile and (botocore := find_spec("botocore")):
        # A bundle made by hand has no store of its own, but this dependency always does.
        context.load_verify_locations(Path(botocore.origin or "").with_name("cacert.pem"))
    if ca_file:
        try:
            context.load_verify_locations(cadata=_certificates(Path(ca_file).read_bytes()))
        except (OSError, ValueError) as error:
            reason = (
                "it holds no certificate" if isinstance(error, ssl.SSLError | ValueError) else error.strerror
            )
            raise SetupError(f"Cannot use ca_file {ca_file}: {reason}. Give a PEM file's path.") from None
    return context


def _certificates(data: bytes) -> str | bytes:
    """PEM as ASCII text, however an editor saved it; anything else is taken for DER."""
    text = data.replace(b"\0", b"").decode("ascii", "ignore")
    return "\n".join(text.splitlines()) if "-----BEGIN" in text else data
