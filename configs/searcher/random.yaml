# autoctr search searcher=random
# It has no options.
defaults:
  - /_defaults/searcher/random@_here_
  - _self_
