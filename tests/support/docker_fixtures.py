"""The engine and the common images as fixtures. Mark a test that uses one `container`."""

import pytest

from tests.support import images


@pytest.hookimpl(tryfirst=True)  # before a fixture builds anything
def pytest_runtest_setup(item):
    if item.get_closest_marker("container") and images.on_docker():
        images.engine()


@pytest.fixture(scope="session")
def docker_client():
    return images.engine()


@pytest.fixture(scope="session")
def bare_image():
    return images.bare()


@pytest.fixture(scope="session")
def musl_image():
    return images.musl()


@pytest.fixture(scope="session")
def debian_image():
    return images.debian()


@pytest.fixture(scope="session")
def buggy_image():
    return images.buggy()
