"""One bar for each target: how many times faster than that peer."""

import matplotlib

matplotlib.use("svg")
from matplotlib import pyplot


def draw(rows, path):
    bars = [
        (f"{row.work.replace('`', '')} · {peer}", row.ratio(peer), aim)
        for row in rows
        for peer, aim in row.targets.items()
        if peer in row.seconds
    ]
    labels, ratios, aims = zip(*reversed(bars), strict=True)
    pyplot.rcParams.update({"svg.fonttype": "none", "font.size": 9})
    figure, axes = pyplot.subplots(figsize=(10, 0.26 * len(bars) + 1), layout="constrained")
    colours = [
        "#2a7ab0" if ratio >= aim else "#d9822b" for ratio, aim in zip(ratios, aims, strict=True)
    ]
    places = range(len(bars))
    axes.barh(places, [ratio - 1 for ratio in ratios], left=1, color=colours, tick_label=labels)
    axes.plot(aims, places, "k|", markersize=11, label="target")
    for place, (ratio, aim) in enumerate(zip(ratios, aims, strict=True)):
        axes.text(max(ratio, aim, 1) * 1.06, place, f"{ratio:.2f}x", va="center")
    axes.set(xscale="log", xlim=(min(ratios) * 0.8, max(ratios) * 1.8), ylim=(-1, len(bars)))
    axes.set_xlabel("times faster than the peer (orange: short of the target)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
