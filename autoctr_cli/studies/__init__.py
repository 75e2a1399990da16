"""The paper's studies: rank consistency, comparisons of runs, and the importance of block types."""
