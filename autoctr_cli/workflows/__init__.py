"""One function for each command, in the module of the same name.

Each function takes its settings dataclass from `config`, writes its files and returns a result dataclass. It
prints nothing and needs no Hydra: `cli` builds the settings and shows the result. A mistake in the settings
or the data raises a `UserError`. The other modules here hold steps that several commands share.
"""
