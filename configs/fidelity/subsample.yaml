# autoctr search fidelity=subsample fidelity.rows=500000
rows: auto # training rows; auto takes what the budget allows, from 50,000 to 1,600,000
hash_size: null
warm: false
