# autoctr search trainer=paper
# The recipe of the paper's Appendix C.2: Recipe in autoctr_cli/config/recipe.py.
defaults:
  - /_defaults/trainer/paper@_here_
  - _self_
