# autoctr search trainer=paper
# The recipe of the paper's Appendix C.2: Recipe in autoctr_cli/config/recipe.py.
defaults:
  - /common/paper_trainer@_here_
  - _self_
