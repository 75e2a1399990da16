# autoctr fit dataset=log.yaml features=none
# The log as a flat table: its columns and the joined ones, with no memory, sequences or crosses.
defaults:
  - auto
  - _self_
derive: false
