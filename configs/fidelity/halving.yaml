# autoctr search fidelity=halving
# The keys and their defaults are those of HALVING in autoctr_cli/config/search.py.
defaults:
  - /_defaults/fidelity/halving@_here_
  - _self_
