# autoctr search searcher=random
kind: random
