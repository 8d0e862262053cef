"""vLLM's own parsers, in a process of their own. Each line in is a reply, and each line out is its calls."""

import contextlib
import functools
import json
import os
import subprocess
import sys

from confucius.host.bundle.cache import cached
from tests.support.families import FAMILIES, tokenizer_of
from tests.support.runs import CHECKOUT
from tests.support.trainers import NO_TELEMETRY, _uv, python_with

VERSION = "0.36.0"
# What its parsers import, and what its source release needs to name itself. The trainers have the same torch.
_NEEDS = """torch==2.16.0 torchvision aiohttp cachetools cbor2 cloudpickle fastapi ijson jsonschema
mistral_common[image] msgspec oss-harmony partial-json-parser pillow prometheus_client psutil py-cpuinfo pybase64
pyzmq requests sentencepiece uvloop xgrammar==0.2.9 pip setuptools-rust setuptools-scm wheel"""


def _python():
    return python_with(tuple(_NEEDS.split()))


def example_template(name):
    """One of the templates that vLLM's manual gives for `--chat-template`."""

    def fill(folder):
        wanted = ["--no-deps", "--no-build-isolation", "--no-binary", "vllm", f"vllm=={VERSION}"]
        environ = {**os.environ, "VLLM_TARGET_DEVICE": "empty", "VLLM_VERSION_OVERRIDE": VERSION}
        subprocess.run(
            [_python(), "-m", "pip", "download", "-q", "-d", folder, *wanted], env=environ, check=True
        )
        unpack = ["tar", "-xf", f"vllm-{VERSION}.tar.gz", "--strip-components=1", f"vllm-{VERSION}/examples"]
        subprocess.run(unpack, cwd=folder, check=True)

    return (cached("test-templates", f"vllm-{VERSION}", fill) / f"examples/{name}.jinja").read_text()


@contextlib.contextmanager
def started():
    """Gives a function with the arguments of `_calls`."""
    python = _python()
    alone = ("pip", "install", "--python", python, "--no-deps", f"vllm=={VERSION}", "--target")
    package = cached("test-vllm", VERSION, lambda at: _uv(*alone, at))
    quiet = {**NO_TELEMETRY, "VLLM_NO_USAGE_STATS": "1", "VLLM_LOGGING_LEVEL": "CRITICAL"}
    environ = {**os.environ, **quiet, "PYTHONPATH": f"{CHECKOUT}:{package}"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([python, "-m", __name__], env=environ, text=True, **pipes) as process:

        def ask(*arguments):
            print(json.dumps(arguments), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield ask


@functools.cache
def _parser_class(family, thinks):
    from vllm.parser import ParserManager

    calls, thinking = FAMILIES[family].parsers
    harmony = family == "gpt-oss"
    return ParserManager.get_parser(calls, thinking if thinks or harmony else None, True, is_harmony=harmony)


def _calls(family, text, tools, thinks):
    """Each call's name and the text of its arguments. `thinks` adds the reasoning parser."""
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.entrypoints.openai.parser.harmony_utils import get_encoding

    request = ChatCompletionRequest(messages=[], model="policy", tools=tools, tool_choice="auto")
    if family == "gpt-oss":
        ids = get_encoding().encode(text + "<|call|>", allowed_special="all")
    else:
        ids = tokenizer_of(family).encode(text)
    parser = _parser_class(family, thinks)(tokenizer_of(family), request.tools)
    _, _, calls = parser.parse(text, request, enable_auto_tools=True, model_output_token_ids=ids)
    return [(call.name, call.arguments) for call in calls or ()]


if __name__ == "__main__":
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        print(json.dumps(_calls(*json.loads(line))), file=answers, flush=True)
