# autoctr search fidelity=subsample fidelity.rows=500000
# The keys and their defaults are those of FidelitySettings in autoctr_cli/config/search.py.
defaults:
  - /_defaults/fidelity/subsample@_here_
  - _self_
