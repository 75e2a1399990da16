"""One function per command, driven by plain dataclasses."""
