# autoctr search searcher=joint
# The keys and their defaults are those of JointOptions in autoctr_cli/config/searchers.py.
defaults:
  - /_defaults/searcher/joint@_here_
  - _self_
