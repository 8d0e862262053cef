"""The five roles and their event buses."""
