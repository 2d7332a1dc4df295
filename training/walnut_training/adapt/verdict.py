"""Says in words and tables whether adapting helped, claiming no more than the held-out pictures show."""

from collections.abc import Sequence
from typing import Literal

from walnut_edge.common.text_table import table
from walnut_training.adapt.comparison import Comparison
from walnut_training.scoring.significance import SIGNIFICANCE, f1_interval, gain_interval, p_value

NEGLIGIBLE_GAIN = 3.0  # points of F1
MIN_PHOTOGRAPHS = 6  # Fewer can never show a difference, so they cannot show that there is none either.
MIN_FRUIT = 10

Outcome = Literal["better", "worse", "no better", "too few"]


def outcome(comparison: Comparison) -> Outcome:
    before, after = comparison.before.tally, comparison.after.tally
    if len(before) < MIN_PHOTOGRAPHS or not (interval := gain_interval(before, after)):
        return "too few"
    low, high = interval
    if (low > 0 or high < 0) and p_value(before, after) < SIGNIFICANCE:
        return "better" if low > 0 else "worse"
    return "no better" if high < NEGLIGIBLE_GAIN else "too few"


def is_no_better(comparisons: Sequence[Comparison]) -> bool:
    """Goes by the first comparison that can tell, or else by the first that has more than a few fruit."""
    for comparison in comparisons:
        if (found := outcome(comparison)) != "too few":
            return found != "better"
    return next(
        (each.f1_gain <= 0 for each in comparisons if each.after.tally.fruit.sum() >= MIN_FRUIT), False
    )


def verdict(comparison: Comparison) -> str:
    interval = gain_interval(comparison.before.tally, comparison.after.tally)
    span = f"95% interval {interval[0]:+.1f} to {interval[1]:+.1f}" if interval else "with no interval"
    change = f"changed by {comparison.f1_gain:+.1f} points ({span})"
    change = f"{'agreement' if comparison.by_teacher else 'F1'} {change}"
    found = outcome(comparison)
    if found == "too few":
        remedy = "add pictures of other trees" if comparison.by_teacher else "label more photographs"
        return (
            f"{change[0].upper()}{change[1:]}, but the held-out pictures are too few to tell that from "
            f"chance. To find out, {remedy}."
        )
    if comparison.by_teacher:
        return f"The new model agrees with the teacher {found} than the old one: {change}."
    return f"The new model is {found}: {change}."


def report(comparison: Comparison) -> str:
    """Formats the two models' scores as a table, followed by the verdict."""
    held_out, tally = comparison.after.accuracy, comparison.after.tally
    columns = (
        ("agreement",) if comparison.by_teacher else ("P", "R", "F1", "mAP50", "mAP50-95", "count error")
    )
    interval_column = "95% interval" if comparison.by_teacher else "F1's 95% interval"
    rows: list[tuple[str, ...]] = [("", "threshold", *columns, interval_column, "count")]
    for name, side in (("before", comparison.before), ("after", comparison.after)):
        score, interval = side.accuracy, f1_interval(side.tally)
        figures = (score.precision, score.recall, score.f1, score.map50, score.map50_95, score.count_error)
        rows.append(
            (
                name,
                f"{side.threshold:g}",
                *(f"{figure:.1f}" for figure in ((score.f1,) if comparison.by_teacher else figures)),
                f"{interval[0]:.1f} to {interval[1]:.1f}" if interval else "too few pictures",
                str(side.tally.boxes.sum()),
            )
        )
    if comparison.by_teacher:
        title = (
            f"Agreement with the teacher, on {held_out.images} held-out tiles in which it found "
            f"{tally.fruit.sum()} fruit. Nobody has checked those, so the model may share its mistakes:"
        )
    else:
        title = (
            f"On the {held_out.images} held-out pictures of {held_out.data}, with {tally.fruit.sum()} fruit:"
        )
    return f"{title}\n{table(rows)}\n{verdict(comparison)}"
