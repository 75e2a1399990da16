# autoctr search executor=dask executor.address=tcp://host:8786
kind: dask
address: null # of your scheduler; null starts a cluster on this machine's loopback
send_data: false # true copies the data even to a worker that can see the cache
