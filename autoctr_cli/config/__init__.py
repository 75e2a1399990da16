"""Every setting with its default, as plain dataclasses. It reads no file and imports nothing heavy."""
