"""Learn how much each slot raises the clicks, apart from the relevance of what was shown in it.

The old ranker put relevant candidates first, so the click rate by slot overstates the slot's effect. So does
a model that shrinks its estimates of relevance, because the slot takes over whatever they leave unexplained.
The estimate here compares only rows that are alike in all that the old ranker is seen to have gone by:

1. `controls` finds the columns, and the pairs of columns, that predict a row's slot or its click.
2. `estimate` fits a term for each slot beside an unshrunk term for each value of each control, with the
   solver in `regression`.
3. `curve` smooths the slots' terms, as far as their noise calls for.
"""
