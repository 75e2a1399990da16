"""Which impressions a model has counted, so that a row counts once however often it is given."""
