"""Present results as HTML pages, tables, charts and drawings."""
