"""Turn a user's files and frames into typed columns.

`io` reads raw cells, and `schema` works out what each column is and which split each row belongs to. The
packages `features` and `store` then turn the rows into arrays.
"""
