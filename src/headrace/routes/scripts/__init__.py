"""Users' code in a route: sandboxed Rhai and Lua, and trusted Python."""
