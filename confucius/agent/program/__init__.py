"""Running another agent's program in the place of our loop."""
