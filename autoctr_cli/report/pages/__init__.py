"""Read each kind of run directory, and say what its report holds."""
