# autoctr search fidelity=hash
# A subsample, with each column folded into 10,000 embedding rows.
defaults:
  - /_defaults/fidelity/hash@_here_
  - _self_
