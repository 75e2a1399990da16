"""Store the roles that a run settled on, so that a later change to inference does not change the run."""

from dataclasses import dataclass, field

from autoctr_cli.core.checked import Checked
from autoctr_cli.data.schema.fields import FieldType
from autoctr_cli.data.schema.roles import Notices, Roles


@dataclass(frozen=True)
class ResolvedRoles(Checked):
    """The columns of a run's encoding in their order, and the notices that say why others were left out.

    >>> stored = ResolvedRoles(numeric=(), fields=(("zone", FieldType()),))
    >>> inferred = Roles(("zone",), (), frozenset({"zone"}), Notices())
    >>> stored.in_place_of(inferred).numeric
    ()
    """

    numeric: tuple[str, ...]  # a vector is named once for each of its numbers
    fields: tuple[tuple[str, FieldType | None], ...]  # None where the run did not record the field's type
    notices: Notices = field(default_factory=Notices)

    def in_place_of(self, inferred: Roles) -> Roles:
        """Return the stored roles as `Roles`, with none of them marked as a guess.

        A field whose type was not recorded takes it from the `inferred` roles, or else is a plain category.
        """
        fields: list[tuple[str, FieldType]] = []
        for name, reading in self.fields:
            if reading is not None:
                fields.append((name, reading))
            else:
                fields += [pair for pair in inferred.fields if pair[0] == name] or [(name, FieldType())]
        return Roles(numeric=self.numeric, fields=tuple(fields), guessed=frozenset(), notices=self.notices)
