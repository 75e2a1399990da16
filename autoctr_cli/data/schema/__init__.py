"""What a log's columns are, and which split each row belongs to."""
