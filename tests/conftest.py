import os

import pytest

pytest_plugins = [
    "tests.support.bundle",
    "tests.support.docker_fixtures",
    "tests.support.fluss",
    "tests.support.networks",
    "tests.support.starts",
]

# Tests talk only to loopback.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    DO_NOT_TRACK="1",
    HARBOR_TELEMETRY="0",
    HF_HUB_DISABLE_TELEMETRY="1",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    RAY_USAGE_STATS_ENABLED="0",
)
# Unless one is named, a machine that also has Podman must not fall back on it.
os.environ.setdefault("CONFUCIUS_ENGINE", "docker")


def pytest_configure(config):
    config.addinivalue_line("markers", "only_on(engine): left out unless CONFUCIUS_ENGINE names that engine")


def pytest_itemcollected(item):
    if (mark := item.get_closest_marker("release_cases")) and item.callspec.id in mark.args:
        item.add_marker(pytest.mark.release)


def pytest_collection_modifyitems(items):
    marks = {item: item.get_closest_marker("only_on") for item in items}
    items[:] = [
        item for item, mark in marks.items() if not mark or os.environ["CONFUCIUS_ENGINE"] in mark.args
    ]
