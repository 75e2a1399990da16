"""The one loop that trains trials, the schedule that it follows, and the proposers that feed it.

Read the modules in this order:

- `trial`: what is trained, and the record of how it went. `journal` stores the records.
- `schedule`: how a command's minutes are divided into phases, and which proposers each phase asks.
- `loop`: ask, run, journal, blend, tell.
- `proposers`: the sources of trials. `searchers` has the published algorithms, which one of them adapts.
- `state` and `problem`: what the proposers read.

A search, a final fit, the baselines, a refit and the studies are all that loop under different schedules.
"""
