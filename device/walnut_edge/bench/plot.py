"""Draws a benchmark report as a bar chart."""

from pathlib import Path

from matplotlib.figure import Figure

from walnut_edge.bench.report import Report


def save_plot(report: Report, path: Path) -> None:
    rows = report.rows
    labels = [f"{row.name} x{row.threads}" for row in rows]
    figure = Figure(figsize=(9, 1.8 + 0.35 * len(rows)), layout="constrained")
    axes = figure.subplots()
    ends_ms = [0.0] * len(rows)
    for stage in (stage for stage in rows[0].stages_ms if stage != "frame"):
        widths_ms = [row.stages_ms[stage].p50 for row in rows]
        axes.barh(labels, widths_ms, left=ends_ms, label=stage)
        ends_ms = [end + width for end, width in zip(ends_ms, widths_ms, strict=True)]
    for place, row in enumerate(rows):
        frame = row.stages_ms["frame"]
        axes.plot((frame.p50, frame.p99), (place, place), "k|-", linewidth=1)
        text = f"  {frame.p50:.1f} ms, {max(row.times_faster_than.values()):.1f}x"
        axes.text(frame.p99, place, text, va="center")
    axes.set_xlim(0, 1.25 * max(row.stages_ms["frame"].p99 for row in rows))
    axes.invert_yaxis()
    axes.set_xlabel("median ms a frame, with a line to p99, and speed against the slowest")
    axes.set_ylabel("model x threads")
    figure.suptitle(f"{report.machine.name}\n{report.images}", fontsize=10, parse_math=False)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)
