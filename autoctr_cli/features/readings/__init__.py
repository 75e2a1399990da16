"""The ways in which a feature reads a cell as more than a hash or a number, such as a text as its words."""
