# autoctr search trainer=auto trainer.width=16
# Every key that says `auto` is tuned, and a value fixes it. See AUTO_TRAINER in autoctr_cli/config/recipe.py.
defaults:
  - /_defaults/trainer/auto@_here_
  - _self_
