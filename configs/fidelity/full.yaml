# autoctr search fidelity=full
# Every training row.
defaults:
  - /_defaults/fidelity/full@_here_
  - _self_
