# autoctr search fidelity=warm
# As fidelity=hash, with each trial starting from pretrained embeddings.
defaults:
  - /_defaults/fidelity/warm@_here_
  - _self_
