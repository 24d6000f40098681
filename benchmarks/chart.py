"""The bar chart of frames a second that the README shows."""

from matplotlib.figure import Figure
from matplotlib.patches import Patch

COLOURS = {"Peers": "#9aa3ad", "lookonce, the same work": "#1f5fa8", "lookonce, less work": "#6fb1ee"}


def draw_chart(path, title, bars):
    """Each bar is a name, a rate and one of the kinds in COLOURS."""
    names, rates, kinds = zip(*bars, strict=True)
    figure = Figure(figsize=(7.2, 1.1 + 0.3 * len(names)), dpi=120, layout="constrained")
    figure.get_layout_engine().set(w_pad=0.12, h_pad=0.06)
    axes = figure.subplots()
    axes.bar_label(axes.barh(names, rates, 0.7, color=[COLOURS[kind] for kind in kinds]), fmt="%.1f", padding=3)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    legend = [Patch(color=colour, label=kind) for kind, colour in COLOURS.items()]
    figure.legend(handles=legend, loc="outside lower center", ncols=len(legend), frameon=False)
    figure.suptitle(title, fontsize=11)
    figure.savefig(path)
