# autoctr search fidelity=full
# Every training row.
defaults:
  - /_defaults/fidelity/subsample@_here_
  - _self_

rows: null
