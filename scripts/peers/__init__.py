"""The benchmark of docs/benchmarks.md: `autoctr fit` and its peers on the same split, cores and minutes.

The peers' environment has no autoctr, so nothing that a peer imports may import `autoctr_cli`.
"""
