"""The curves and the stage-by-stage table that a run leaves."""

from collections.abc import Iterator
from pathlib import Path

from matplotlib.figure import Figure

from walnut_edge.common.text_table import table
from walnut_training.data.training_data import TrainingData
from walnut_training.train.history import History

COLUMNS = ("stage", "epochs", "minutes", "parameters", "GFLOPs", "type", "P", "R", "F1", "mAP50", "mAP50-95")


def mix_summary(data: TrainingData) -> str:
    """Formats a line with each set's share of the crops that come from photographs."""
    weights = [data.settings_of(split).weight for split in data.sets]
    shares = (
        f"{split.name} {weight / sum(weights):.0%}" for split, weight in zip(data.sets, weights, strict=True)
    )
    return f"Photographs are drawn from: {', '.join(shares)}"


def write_report(histories: dict[str, History], folder: Path) -> None:
    (folder / "stages.md").write_text(stage_table(histories))
    plot_curves(histories, folder / "curves.png")


def stage_table(histories: dict[str, History]) -> str:
    """Formats a Markdown table, with a row for each stage that has been exported."""
    rows: list[tuple[str, ...]] = [COLUMNS]
    for name, history in histories.items():
        for label, epochs, info in (
            (f"before {name}", [], history.start),
            (name, history.epochs, history.exported),
        ):
            if info and (score := info.accuracy):
                work = (str(len(epochs)), f"{sum(epoch.seconds for epoch in epochs) / 60:.0f}")
                size = (f"{info.parameters / 1e6:.2f} M", f"{info.gflops:.2f}", info.precision)
                scores = (score.precision, score.recall, score.f1, score.map50, score.map50_95)
                rows.append((label, *work, *size, *(f"{x:.1f}" for x in scores)))
    return table(rows)


def stage_warnings(histories: dict[str, History]) -> Iterator[str]:
    """Yields a warning for each stage that is useless, or worse than the model that it fine-tuned."""
    for name, history in histories.items():
        before, after = (info.accuracy if info else None for info in (history.start, history.exported))
        if after and not after.recall:
            yield f"{name} finds no fruit in val"
        elif before and after and after.map50 < before.map50:
            yield f"{name} is worse on val than the model it started from"


def plot_curves(histories: dict[str, History], path: Path) -> None:
    figure = Figure(figsize=(5 * len(histories), 7), layout="constrained")
    columns = figure.subplots(2, len(histories), squeeze=False, sharex="col", sharey="row").T
    for (name, history), (losses, scores) in zip(histories.items(), columns, strict=True):
        numbered = list(enumerate(history.epochs, 1))
        for term in history.epochs[0].losses if history.epochs else ():
            losses.plot([n for n, _ in numbered], [epoch.losses[term] for _, epoch in numbered], label=term)
            losses.legend()
        checks = {n: epoch.accuracy for n, epoch in numbered if epoch.accuracy}
        if history.exported and history.exported.accuracy:
            checks[len(numbered)] = history.exported.accuracy
        scores.plot(list(checks), [score.map50 for score in checks.values()], "o-", label="mAP50")
        scores.plot(list(checks), [score.map50_95 for score in checks.values()], "o-", label="mAP50-95")
        scores.legend()
        losses.set(title=name, ylabel="training loss")
        scores.set(xlabel="epoch", ylabel="% on val")
    figure.savefig(path)
