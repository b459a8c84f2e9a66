"""One module a command. Heavy libraries are imported inside the functions, for a quick start."""
