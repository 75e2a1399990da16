"""How each kind of member is fitted. Scoring never imports this package."""
