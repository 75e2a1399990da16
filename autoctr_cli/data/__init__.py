"""Raw rows to arrays. A row passes through `io`, `schema`, `features` and `store`, in that order."""
