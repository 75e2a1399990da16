"""One function per command. Each takes its dataclass of `config.commands`, and needs no Hydra."""
