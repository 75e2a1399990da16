"""Executors decide where a task runs: in this process, in worker processes, or on a Dask cluster.

`base` has the contract and the loop that feeds an executor. A command starts from `workers.Workers`, which
builds the executor that its settings ask for, and runs a list of tasks with `jobs.run_jobs`.
"""
