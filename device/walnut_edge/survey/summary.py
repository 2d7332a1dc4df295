"""Says in words what a count found and how far to trust it, for the terminal and for the report."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Final

from walnut_edge.common.text_table import table
from walnut_edge.detect.contract import ModelInfo
from walnut_edge.survey.results import Results
from walnut_edge.survey.totals import Counts, TotalRow, plural
from walnut_edge.survey.yield_fit import Estimate

_TERMINAL_ROWS: Final = 20
_NAMED: Final = 5
_NOT_DONE: Final = "Not done"  # The terminal gets these on stderr.


@dataclass(frozen=True)
class Finding:
    """One thing to know before trusting the total."""

    title: str
    text: str
    is_warning: bool = False
    advice: str = ""  # for whoever runs the command, and not for the report's reader


def terminal_summary(results: Results) -> str:
    """Gives the total, then any yield and change, the other rows if they are few, and the warnings."""
    overall = results.overall
    lines = [f"{headline(overall)} in {what_was_counted(results.counts)}."]
    if overall.yield_nuts:
        kg = f", or {in_words(overall.yield_kg, 'kg')}" if overall.yield_kg else ""
        lines.append(f"Yield, with its 90% interval: {in_words(overall.yield_nuts, 'nuts')}{kg}.")
    if results.request.earlier:
        lines.append(f"Since {results.request.earlier.name}: {change_in_words(overall)}.")
    rows = rows_worth_listing(results)
    if 0 < len(rows) <= _TERMINAL_ROWS:
        lines += ["", _terminal_table(rows)]
    warnings = [each for each in findings(results) if each.is_warning and each.title != _NOT_DONE]
    lines += [f"{each.title}: {each.text} {each.advice}".strip() for each in warnings]
    return "\n".join(lines)


def rows_worth_listing(results: Results) -> list[TotalRow]:
    """Returns the rows below the total, less those that would repeat it or the list of photographs."""
    rows, unlisted = results.rows[1:], set()
    if sum(row.kind == "folder" for row in rows) == 1:
        unlisted.add("folder")
    if len(results.counts.files) == 1:
        unlisted.add("video")
    if not any(row.kind == "photograph" and row.hand_count is not None for row in rows):
        unlisted.add("photograph")
    return [row for row in rows if row.kind not in unlisted]


def _terminal_table(rows: list[TotalRow]) -> str:
    columns = {
        "Group": [row.group for row in rows],
        "Visible": [count_in_words(row) for row in rows],
        "Yield": [in_words(row.yield_nuts, "nuts") if row.yield_nuts else "" for row in rows],
        "Change": ["" if row.change is None else f"{row.change:+,}" for row in rows],
        "Note": ["; ".join(row.notes) for row in rows],
    }
    return table(list(zip(*([name, *cells] for name, cells in columns.items() if any(cells)), strict=True)))


def headline(overall: TotalRow) -> str:
    if overall.count is None:
        return "No total: no usable picture"
    return "At least " * overall.is_bounded + plural(overall.count, "visible nut")


def what_was_counted(counts: Counts) -> str:
    numbers = ((len(counts.photographs), "photograph"), (len(counts.census.videos), "video"))
    kinds = " and ".join(plural(number, noun) for number, noun in numbers if number)
    return kinds or plural(len(counts.failures), "file")


def count_in_words(row: TotalRow) -> str:
    if row.total is None:
        return "unknown"
    return (
        f"{row.total.at_least:,}"
        + f" to {row.total.at_most:,}" * row.is_bounded
        + "+" * row.is_partly_covered
    )


def rounded(value: float) -> str:
    """Formats an estimate to three figures, since more would claim too much."""
    decimals = min(2, 2 - math.floor(math.log10(value))) if value > 0 else 0
    return f"{round(value, decimals):,.{max(0, decimals)}f}"


def amount(estimate: Estimate, value: float, unit: str) -> str:
    """Formats a part of an estimate. Nuts are whole, and a count made by hand is not rounded."""
    is_whole = unit == "nuts" and (value < 100 or estimate.low == estimate.high)
    return f"{value:,.0f}" if is_whole else rounded(value)


def interval(estimate: Estimate, unit: str) -> str:
    if estimate.low == estimate.high:
        return "by hand"
    return f"{amount(estimate, estimate.low, unit)} to {amount(estimate, estimate.high, unit)}"


def in_words(estimate: Estimate, unit: str) -> str:
    return f"{amount(estimate, estimate.value, unit)} {unit} ({interval(estimate, unit)})"


def change_in_words(row: TotalRow) -> str:
    if row.change is None:
        has_both = row.total and row.earlier_count is not None
        return f"not comparable: {row.notes[-1] if has_both else 'a date has no total'}"
    percent = "" if row.change_percent is None else f" ({row.change_percent:+.1f}%)"
    bounds = "".join(f"; {note}" for note in row.notes if note.startswith("the change"))
    return f"{row.change:+,} visible nuts{percent}, from {row.earlier_count:,}{bounds}"


def findings(results: Results) -> list[Finding]:
    """Lists what bears on the total, with the warnings first."""
    found = [
        *(Finding(_NOT_DONE, fault + ".", True) for fault in results.faults),
        *_overlap(results),
        *_pictures(results.counts),
        *_areas(results),
        *_hidden_nuts(results),
        Finding("The detector", counting_error(results.model.info, results.model.threshold)),
        *_comparison(results),
    ]
    return sorted(found, key=lambda finding: not finding.is_warning)


def _overlap(results: Results) -> Iterator[Finding]:
    counts, total = results.counts, results.overall.total
    if total is None or (len(counts.files) == 1 and counts.photographs):
        return
    if total.at_least < total.at_most:
        option = "--distinct files" if results.request.distinct else "--distinct folders or --distinct files"
        names = [each.path for each in counts.census.unrelated]
        named = ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED:,} more in totals.csv" * (
            len(names) > _NAMED
        )
        yield Finding(
            "Unrelated pictures",
            "Some pictures could not be matched to the others, and may show the same nuts, so they are not "
            f"added. If they all show different nuts, the total is {total.at_most:,}.",
            True,
            f"If you know that they do, use {option}." + f" Not related: {named}." * bool(names),
        )
    if results.request.distinct:
        what = "folder and video" if results.request.distinct == "folders" else "photograph and video"
        yield Finding(
            "Taken as distinct", f"Each {what} was said to show its own nuts, unless seen to overlap."
        )
    if (added := sum(file.count for file in counts.files)) > total.at_most:
        yield Finding(
            "Each nut once",
            f"The pictures' own counts add up to {added:,}, but a nut that is in several counts once.",
        )
    elif counts.census.videos:
        yield Finding("Each nut once", "A nut counts once, however many frames show it.")
    if left_out := sum(video.left_out for video in counts.census.videos):
        yield Finding("The next row", f"{plural(left_out, 'nut')} behind the row that was walked: left out.")


def _pictures(counts: Counts) -> Iterator[Finding]:
    flaws = {
        "could not be counted": len(counts.failures),
        "too poor to trust (blind)": len(counts.blind),
        "with too many boxes to keep": sum(row.truncated for row in counts.photographs),
        "with a warning": sum(bool(video.warning) for video in counts.census.videos),
    }
    if listed := ", ".join(f"{number:,} {words}" for words, number in flaws.items() if number):
        files = plural(len(counts.files) + len(counts.failures), "file")
        yield Finding("Pictures with faults", f"Of {files}: {listed}. The total may be wrong there.", True)


def _areas(results: Results) -> Iterator[Finding]:
    if not (areas := [row for row in results.rows if row.kind == "area"]):
        return
    unseen = sum(row.total is None for row in areas)
    partly = sum(row.total is not None and row.is_partly_covered for row in areas)
    if unseen or partly:
        parts = {"unknown for want of pictures": unseen, "only partly covered": partly}
        listed = ", ".join(f"{number:,} {words}" for words, number in parts.items() if number)
        yield Finding("Ground not covered", f"Of {plural(len(areas), 'area')}: {listed}.", True)
    if unplaced := sum(nut.position is None for nut in results.counts.nuts):
        yield Finding("No position", f"{plural(unplaced, 'nut')} with no GPS position: in no area.", True)
    if radii_m := sorted(nut.uncertainty_m for nut in results.counts.nuts if nut.uncertainty_m):
        radius_m = radii_m[len(radii_m) // 2]
        yield Finding(
            "Positions",
            f"A typical nut is placed to within {radius_m:.1f} m, so one at an edge may be misplaced.",
            any(row.place and row.count and radius_m > row.place.width_m for row in areas),
        )


def _hidden_nuts(results: Results) -> Iterator[Finding]:
    if (basis := results.yield_basis) is None:
        yield Finding(
            "Visible nuts, not a yield",
            "Nuts behind leaves, or on the far side of a tree, are not counted. Count a few whole trees by "
            "hand to turn this into a yield.",
        )
        return
    hidden, trees = basis.hidden_percent, plural(len(basis.trees), "tree")
    if hidden.value < 0:
        text = f"The pictures show more nuts than were counted by hand on {trees}: look for false boxes."
        yield Finding("Fewer nuts by hand", text, True)
    else:
        mass = (
            f"A nut weighs {basis.nut_mass_g:.1f} g." if basis.nut_mass_g else "Kilograms need a nut's mass."
        )
        yield Finding(
            "Hidden nuts",
            f"On {trees} counted by hand, {hidden.value:.0f}% of the nuts were hidden or missed "
            f"({max(0, hidden.low):.0f} to {hidden.high:.0f}%). The yield holds if the other trees are like "
            f"them, and were photographed in the same way. {mass}",
        )
    if unused := len(results.request.hand_counts) - len(basis.trees):
        text = f"{plural(unused, 'tree')} counted by hand: not wholly in the pictures, so not used."
        yield Finding("Hand counts not used", text, True)


def _comparison(results: Results) -> Iterator[Finding]:
    if any(row.change is not None for row in results.rows):
        yield Finding("Two dates", "Light, leaves and the nuts' size also change what is visible.")


def counting_error(info: ModelInfo, threshold: float) -> str:
    """States the counting error that was measured for this model, and where it applies."""
    score = info.accuracy
    if score is None or score.count_error is None or score.count_bias is None:
        return "The counting error of this model has not been measured, on walnuts or on anything else."
    text = (
        f"In a test on {score.images} images ({score.data}), the counts were off by {score.count_error:.1f}% "
        f"image by image, and by {score.count_bias:+.1f}% in total."
    )
    if score.data.startswith("green-fruit/"):
        text += " Those images show apples, pears and cherries: the error was not measured on walnuts."
    if threshold != info.threshold:
        text += f" It was measured at a threshold of {info.threshold:g}, and does not hold at {threshold:g}."
    return text + " Your pictures may differ: check their boxes."
