"""Checks the training exports against a real model. `docs/tested.md` has the command."""
