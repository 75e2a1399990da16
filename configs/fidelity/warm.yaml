# autoctr search fidelity=warm
# As fidelity=hash, with each trial starting from pretrained embeddings.
defaults:
  - hash
  - _self_

warm: true
