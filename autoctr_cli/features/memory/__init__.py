"""What earlier rows say of a row: counts, rates, recency and histories."""
