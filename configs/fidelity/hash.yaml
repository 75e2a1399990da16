# autoctr search fidelity=hash
# A subsample, with each column folded into so many embedding rows.
defaults:
  - /_defaults/fidelity/subsample@_here_
  - _self_

hash_size: 10000
