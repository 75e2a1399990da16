# autoctr search searcher=lanas_plus
kind: lanas_plus
depth: 5 # these five are as in searcher=lanas
update_every: 20
exploration: 0.5
ridge: 0.1
tries: 200
candidates: 0.5 # the share of a region's architectures whose best is mutated
