"""The sources of trials. `base` has their contract, and `catalogue` builds those of a search.

The default search asks `selection`, `portfolio`, `moves`, `seeds`, `promotion` and any `searcher`. A search
of architectures asks `recipes`, `searcher` and `seeds`. After a search come the fixed lists: `finalists`,
`distillation`, `baselines` and `refit`.
"""
