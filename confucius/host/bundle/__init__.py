"""Building the PEX and the conda env, and a workspace that holds them unpacked."""

from confucius.host.bundle.workspace import build, bundled_git, ensure_bundle

__all__ = ["build", "bundled_git", "ensure_bundle"]
