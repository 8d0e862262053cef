"""A task's services: reading them from a Compose file or a row, and running them beside a box."""
