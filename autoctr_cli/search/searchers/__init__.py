"""The search algorithms, which propose the next architecture or training recipe to try.

Their docstrings cite two sources:

- *The paper* is Song et al., "Towards Automated Neural Interaction Discovery for Click-Through Rate
  Prediction", KDD 2020. Numbered sections, equations and appendices are its own.
- *The disclosure* is "Automatic Design of Neural Architectures for Recommendation and Ranking Tasks",
  Technical Disclosure Commons, 2019.

`base` has the contract. The searchers, by their name in the `searcher` config group, are:

- `evo`: guided evolution (Section 4), in `evolution`, with `selection` and `guider`.
- `random`: random search (Appendix B.1), in `random`.
- `rl`: REINFORCE (Appendix B.1), in `reinforce`, with its policy in `controller`.
- `lanas` and `lanas_plus`: Monte Carlo tree search (Appendix B.1), in `lanas`, with the tree in `partition`.
- `grow`: a beam search that adds one component at a time (the disclosure), in `grow`.

`tuner` proposes training recipes, which neither source searches.
"""
