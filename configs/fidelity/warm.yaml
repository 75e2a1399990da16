# autoctr search fidelity=warm
rows: auto # as in fidelity=subsample; null for all rows
hash_size: 10000 # as in fidelity=hash; null for none
warm: true # start each trial from pretrained embeddings
