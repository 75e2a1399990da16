# autoctr search fidelity=full
# Every training row.
defaults:
  - /common/fidelity@_here_
  - _self_

rows: null
