"""The roles that a run ended up with. It keeps them, so that inference is free to change after it began."""

from dataclasses import dataclass, field

from autoctr_cli.core.checked import Checked
from autoctr_cli.data.schema.fields import FieldType
from autoctr_cli.data.schema.roles import Notices, Roles


@dataclass(frozen=True)
class ResolvedRoles(Checked):
    """The columns of an encoding in their order, and the notices that say why others were left out."""

    numeric: tuple[str, ...]  # a vector is named once for each of its numbers
    fields: tuple[tuple[str, FieldType | None], ...]  # None where only the column is known
    notices: Notices = field(default_factory=Notices)

    def in_place_of(self, inferred: Roles) -> Roles:
        """Return these roles, none of them open to doubt. `inferred` only says how to read a bare column."""
        fields: list[tuple[str, FieldType]] = []
        for name, reading in self.fields:
            if reading is not None:
                fields.append((name, reading))
            else:
                fields += [pair for pair in inferred.fields if pair[0] == name] or [(name, FieldType())]
        return Roles(numeric=self.numeric, fields=tuple(fields), guessed=frozenset(), notices=self.notices)
