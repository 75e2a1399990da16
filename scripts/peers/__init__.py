"""The benchmark of docs/benchmarks.md: `autoctr fit` and its peers on the same split, cores and minutes.

A *peer* is another tool that autoctr is compared with: LightGBM, CatBoost or AutoGluon. A *cell* is one run
of one tool on one data set with one seed.

`sources` and `prepare` turn each data set into flat Parquet files. `tools` runs each cell in a process of its
own, which for a peer is `run_peer` with one of the `*_peer` modules. `results` stores the outcomes, and
`table` sums them up in Markdown.

The peers' environment has no autoctr, so nothing that a peer imports may import `autoctr_cli`.
"""
