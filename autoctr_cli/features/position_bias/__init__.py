"""Learn how much each slot raises the clicks, apart from the relevance of what was shown in it."""
