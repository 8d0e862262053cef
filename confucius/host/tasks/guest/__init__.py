"""What runs inside a task's container, on the bundle's Python. It imports only the standard library and itself."""
