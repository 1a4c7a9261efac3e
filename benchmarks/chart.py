"""Draws the ratios that have a target."""

from matplotlib import rc_context
from matplotlib.figure import Figure


def draw(comparisons, path):
    rows = [it for it in reversed(comparisons) if it.target]
    labels = [f"{it.work} (vs {it.rival})".replace("`", "") for it in rows]
    figure = Figure(figsize=(9.5, 0.3 * len(rows) + 1.1), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a7f62" if it.ratio >= it.target else "#d08a2e" for it in rows]
    bars = axes.barh(labels, [it.ratio for it in rows], 0.7, color=colours)
    axes.scatter([it.target for it in rows], labels, 150, "black", "|")
    for bar, it in zip(bars, rows, strict=True):
        edge = it.target if 0 < it.target - it.ratio < 0.7 else it.ratio  # clear of the mark
        place = (edge + 0.1, bar.get_y() + 0.35)
        axes.annotate(f"{it.ratio:.1f}x", place, va="center", fontsize=9)
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xlabel("times as fast as the peer; | is the target, and orange misses it")
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0.08, y=0.02)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fetchcache"}):
        figure.savefig(path, metadata={"Date": None})
