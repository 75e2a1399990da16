# autoctr search executor=local workers=4
kind: local
address: null # for executor=dask
