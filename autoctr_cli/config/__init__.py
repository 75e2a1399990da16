"""Every setting with its default, as frozen dataclasses.

A field's name is the key that users write on the command line and that a run stores in its `config.yaml`, so
fields cannot be renamed. The package reads no file and imports nothing heavy, which keeps `--help` quick.
"""
