"""Results as files to look at: tables, charts and drawings."""
