"""Turning a repository's commits into checked tasks."""
