# autoctr search searcher=random
# It has no options.
defaults:
  - /common/random@_here_
  - _self_
