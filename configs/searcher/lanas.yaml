# autoctr search searcher=lanas
kind: lanas
depth: 5 # levels of the tree
update_every: 20 # trials between fits of the tree
exploration: 0.5 # UCB's trade-off
ridge: 0.1 # the penalty of each node's regression
tries: 200 # random draws to hit the chosen region; then the closest is taken
