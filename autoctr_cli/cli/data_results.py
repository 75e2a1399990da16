"""The results of the commands that stream a file, which start without the libraries for training."""

from rich.console import Console

from autoctr_cli.cli.display import show, table
from autoctr_cli.cli.terminal import say
from autoctr_cli.workflows.predict import Predicted
from autoctr_cli.workflows.preprocess import Preprocessed


@show.register
def _(result: Preprocessed, out: Console) -> None:
    store = result.store
    splits = store.summary.splits.items()
    table(
        out, ("split", "rows", "click rate"), ((n, f"{s.rows:,}", f"{s.click_rate:.4g}") for n, s in splits)
    )
    numeric = [(column.name, "numeric", "") for column in store.encoder.numeric]
    categorical = [(v.name, "categorical", f"{len(v.values):,}") for v in store.encoder.categorical]
    table(out, ("column", "role", "values seen twice"), numeric + categorical)
    say(out, f"Cache: {store.folder}\nRun: {result.folder}")


@show.register
def _(result: Predicted, out: Console) -> None:
    say(out, f"Wrote {result.scored.rows:,} probabilities to {result.output}")
    unseen = sorted(result.scored.unseen.items(), key=lambda item: -item[1])
    if shown := [f"{name} {share:.1%}" for name, share in unseen[:10] if share]:
        say(out, f"Values that were unseen or rare in training: {', '.join(shown)}")
