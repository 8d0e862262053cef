"""Other agents' programs. Each TOML file here is a built-in one."""
