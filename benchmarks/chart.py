"""The README's chart: how many times as long as rnnlab each peer takes."""

from pathlib import Path

from timing import machine

COLOURS = {
    "rnnlab": "#d1495b",
    "torch.nn": "#00798c",
    "loop": "#a9b4bd",
    "TorchScript": "#6c7f8f",
    "torch.compile": "#30404d",
    "JAX": "#edae49",
}


def draw_chart(results: dict, path: Path) -> None:
    """`results` has each rival's timing for each cell and shape. A panel shows one shape."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    cells, shapes = (list(dict.fromkeys(keys)) for keys in zip(*results, strict=True))
    figure = Figure(figsize=(3.4 * len(shapes), 1.2 + 0.95 * len(cells)), layout="constrained")
    panels, legend = figure.subplots(1, len(shapes), sharey=True, squeeze=False)[0], {}
    for panel, shape in zip(panels, shapes, strict=True):
        for row, cell in enumerate(cells):
            times = results[cell, shape]
            for i, (rival, timing) in enumerate(times.items()):
                place, speed = (
                    row + (i - (len(times) - 1) / 2) / 7,
                    times["rnnlab"].median / timing.median,
                )
                legend[rival] = bar = panel.barh(place, speed, 1 / 7.5, color=COLOURS[rival])
                panel.bar_label(bar, [f"{timing.median * 1e3:.3g} ms"], padding=2, fontsize=7)
        panel.set_title("{} steps, batch {}, {} units".format(*shape), fontsize=10)
        panel.set(xlim=(0, 1.25), xticks=[0, 0.5, 1], xlabel="speed, as a share of rnnlab's")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(cells)), cells)
    panels[0].invert_yaxis()
    names = [name for name in COLOURS if name in legend]
    figure.legend(
        [legend[name] for name in names], names, loc="outside lower center", ncols=6, frameon=False
    )
    figure.suptitle(f"Forward and backward in float32: {machine()}", fontsize=9)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "rnnlab"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
