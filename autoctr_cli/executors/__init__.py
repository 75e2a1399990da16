"""The back ends that run trials."""
