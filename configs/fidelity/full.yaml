# autoctr search fidelity=full
rows: null
hash_size: null
warm: false
