# autoctr search fidelity=halving
rows: auto # as in fidelity=subsample; null for all rows
hash_size: null
warm: false
rungs: [0.125, 0.25, 0.5] # the shares of its training at which a trial may be stopped
keep: 0.5 # the share of those at a rung that go on
stretch: 3 # where time is short, how many times longer than under fidelity=subsample a trial may be
