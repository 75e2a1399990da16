"""Tell from the columns of a call of `observe` whether it has impressions, or outcomes by themselves."""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from autoctr_cli.config.log_forms import OutcomeFile
from autoctr_cli.core.errors import UserError
from autoctr_cli.data.io.dicts import SOURCE
from autoctr_cli.data.io.layout import SHOWN_CHARACTERS, fold_name, words
from autoctr_cli.data.io.misspelling import Misspellings
from autoctr_cli.features.encoding.encoder import Encoder
from autoctr_cli.features.identity.scheme import IdentityScheme, is_among

_FILLER_WORDS = frozenset({"is", "has", "was", "did", "label", "labels", "flag"})  # in the name of a label
# The `_stem` of each name that labels usually have. The empty one is that of "label".
_USUAL_LABEL_STEMS = frozenset({"", "click", "target", "y", "outcom", "conversion", "convert"})


class InputForm(NamedTuple):
    """What the columns of one call of `observe` say about its rows.

    Attributes:
        needed: The columns that must be read.
        labels: Each label's column, or None if the call lacks it.
        timed: The entries of `dataset.outcomes` whose time the call has.
        key: For outcomes by themselves, the position of their key in `IdentityScheme.outcome_keys`. It is
            None for impressions.
        key_columns: The call's names for the columns of that key, in the key's order.
    """

    needed: tuple[str, ...]
    labels: tuple[str | None, ...]
    timed: tuple[OutcomeFile, ...]
    key: int | None = None
    key_columns: tuple[str, ...] = ()


class InputForms:
    """Finds the form of each call of `observe` for one model.

    Rows that have all the columns of the memory are impressions, with or without labels. Other rows are
    outcomes if they have an outcome key and a label or an outcome's time, and do not look like impressions
    that have lost a column.

    Attributes:
        of_memory: The columns that impressions must have.
        welcome: The columns that are read if they are there.

    Example::

        form = InputForms(encoder, ledger.scheme).of(["request_id", "item_id", "click"])
        assert form.key is not None
    """

    def __init__(self, encoder: Encoder, scheme: IdentityScheme) -> None:
        self._encoder = encoder
        self._scheme = scheme
        self._files = encoder.dialect.outcomes
        self.of_memory = encoder.for_memory().columns
        position = encoder.position.column if encoder.position else None
        welcome = [*encoder.columns, *encoder.joins.columns, *filter(None, [encoder.weight, position])]
        for name in (*scheme.marked_columns, *(file.time for file in self._files), *scheme.outcome_columns):
            if not is_among(name, welcome):
                welcome.append(name)
        self.welcome = [name for name in welcome if not is_among(name, encoder.label_names)]
        self._keys = list(enumerate(scheme.outcome_keys))
        self._keys += [self._side_key(file) for file in self._files if file.side_key]
        # An outcome may well come with these. Any other input of the model shows an impression.
        user = encoder.derived.memory.user if encoder.derived.memory else None
        harmless = [*scheme.marked_columns, *filter(None, [user, position])]
        self._of_impressions = [name for name in encoder.columns if not is_among(name, harmless)]
        own_times = [file.time for file in self._files if not self._shares_time_column(file)]
        self._of_outcomes = {
            key for name in (*encoder.label_names, *own_times) for key in _keys_that_hold(name)
        }
        self._known = set(map(fold_name, [*welcome, *scheme.ignored, *encoder.dialect.columns]))
        self._misspellings = Misspellings(encoder.label_names)

    def of(self, names: Sequence[str]) -> InputForm:
        """Return the form of a call with these columns. Refuse one that seems to have misnamed a label."""
        encoder = self._encoder
        folded = set(map(fold_name, names))

        def has(name: str) -> bool:
            return not folded.isdisjoint(_keys_that_hold(name))

        # The labels of an aggregated row are counts, which cannot be added to later.
        labels = tuple(name if has(name) or encoder.impressions else None for name in encoder.label_names)
        self._refuse_misnamed_labels(names, labels)
        label_columns = tuple(filter(None, [*labels, encoder.impressions]))
        timed = tuple(file for file in self._files if has(file.time))
        with_own_time = tuple(file for file in timed if not self._shares_time_column(file))

        is_complete = all(has(name) or is_among(name, encoder.dialect.optional) for name in self.of_memory)
        has_outcome = bool(label_columns or timed)
        may_be_outcomes = bool(with_own_time) or not any(map(has, self._of_impressions))
        if not is_complete and has_outcome and may_be_outcomes:
            for key, columns in self._keys:
                if all(map(has, columns)):
                    return InputForm((*columns, *label_columns), labels, with_own_time or timed, key, columns)
        if any(labels):
            # Rows that have one label have them all, except for those that come from files of outcomes.
            from_files = [file.label for file in self._files]
            labels = tuple(
                name if has(name) or not is_among(name, from_files) else None for name in encoder.label_names
            )
        needed = (*self.of_memory, *filter(None, [*labels, encoder.impressions]))
        return InputForm(needed, labels, with_own_time)

    def of_outcomes(self, names: Iterable[str]) -> set[str]:
        """Return those of the `names` by which a row shows an outcome: a label, or an outcome's own time.

        A model without an outcome key takes only whole rows, so for it no name sets a row apart.
        """
        return {name for name in names if fold_name(name) in self._of_outcomes} if self._keys else set()

    def _shares_time_column(self, file: OutcomeFile) -> bool:
        """Return whether a file of outcomes has the same name for its time as the log has."""
        return is_among(file.time, [self._scheme.event_time or ""])

    def _side_key(self, file: OutcomeFile) -> tuple[int, tuple[str, ...]]:
        """Return the position of a file's key, and the file's own names for its columns."""
        key = self._scheme.position_of_key(file.key)
        side_names = dict(zip(map(fold_name, file.key), file.side_key or file.key, strict=True))
        return key, tuple(side_names[fold_name(name)] for name in self._scheme.outcome_keys[key])

    def _refuse_misnamed_labels(self, names: Iterable[str], labels: Sequence[str | None]) -> None:
        """Refuse an unknown column that looks like an absent label, since its clicks would be lost."""
        absent = [name for name, column in zip(self._encoder.label_names, labels, strict=True) if not column]
        if not absent:
            return
        for name in names:
            if fold_name(name) in self._known or len(name) > SHOWN_CHARACTERS:
                continue
            like = self._misspellings.columns_like(name)
            meant = [label for label in absent if label in like or _stem(label) == _stem(name)]
            if not any(labels) and words(name) and _stem(name) in _USUAL_LABEL_STEMS:
                meant.append(absent[0])
            if meant:
                raise UserError(
                    f"{SOURCE} has no column {meant[0]!r}, but has {name!r}. If that is the label, rename "
                    "it. If the rows are impressions whose outcomes are not known yet, leave it out."
                )


def _keys_that_hold(name: str) -> list[str]:
    """Return the folded keys under which a row may have a column, since that may lie within a record.

    >>> _keys_that_hold("Device.OS")
    ['device', 'device.os']
    """
    return [fold_name(key) for key in itertools.accumulate(name.split("."), "{}.{}".format)]


def _stem(name: str) -> str:
    """Return what the names of one label have in common.

    >>> _stem("isClicked"), _stem("clicks"), _stem("click_id")
    ('click', 'click', 'clickid')
    """
    letters = "".join(word for word in words(name).split() if word not in _FILLER_WORDS)
    return re.sub(r"(?<=...)(ed|es|e|s)$", "", letters)
