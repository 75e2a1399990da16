# autoctr search fidelity=hash
rows: auto # as in fidelity=subsample; null for all rows
hash_size: 10000 # the most embedding rows per column during the search
warm: false
