"""The report's pictures, as data URLs. Users' text never goes into them."""

import base64
import io
from collections.abc import Mapping, Sequence

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

_COLOURS = ("#0b7285", "#c2255c")
CLASS_COLOURS = [matplotlib.colors.to_hex(c) for c in matplotlib.colormaps["tab20"](range(20))]


def _url(file: io.BytesIO, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def _rendered(figure: Figure) -> str:
    figure.savefig(file := io.BytesIO(), format="png", dpi=110)
    return _url(file, "png")


def thumbnails(pixels: np.ndarray, side: int = 56) -> str:
    """A strip of the images [count, size, size, 3]."""
    strip = np.hstack([np.asarray(Image.fromarray(image).resize((side, side))) for image in pixels])
    Image.fromarray(strip).save(file := io.BytesIO(), "JPEG", quality=85)
    return _url(file, "jpeg")


def _chart(x_label: str, y_label: str) -> Figure:
    figure = Figure((4.6, 3), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def accuracy_by_shots(shots: Sequence[int], curves: Mapping[str, np.ndarray]) -> str:
    """Each curve is [shots, 3] of (mean, low, high)."""
    figure = _chart("shots", "accuracy (%)")
    for (name, curve), colour in zip(curves.items(), _COLOURS, strict=False):
        mean, low, high = 100 * curve.T
        figure.axes[0].plot(shots, mean, color=colour, label=name, marker="o")
        figure.axes[0].fill_between(shots, low, high, color=colour, alpha=0.15, linewidth=0)
    figure.axes[0].set_xticks(shots)
    figure.axes[0].legend(frameon=False)
    return _rendered(figure)


def histograms(x_label: str, samples: Mapping[str, np.ndarray]) -> str:
    """Overlaid distributions."""
    figure = _chart(x_label, "count")
    edges = np.histogram_bin_edges(np.concatenate([s.ravel() for s in samples.values()]), 50)
    for (name, values), colour in zip(samples.items(), _COLOURS, strict=False):
        figure.axes[0].hist(values.ravel(), edges.tolist(), color=colour, alpha=0.55, label=name)
    figure.axes[0].legend(frameon=False)
    return _rendered(figure)


def tsne(images: np.ndarray, labels: np.ndarray, descriptors: np.ndarray) -> str:
    """Fig. 2: images [n, width] of up to 20 classes as dots, and their descriptors as squares."""
    from sklearn.manifold import TSNE

    vectors = np.concatenate([images, descriptors])
    perplexity = min(30, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, max_iter=400, random_state=0).fit_transform(vectors)
    figure, colours = Figure((4.6, 4), layout="constrained"), np.array(CLASS_COLOURS)
    axes = figure.add_subplot(xticks=[], yticks=[])
    (x, y), count = points.T, len(images)
    axes.scatter(x[:count], y[:count], s=9, c=colours[labels], linewidths=0)
    axes.scatter(x[count:], y[count:], 60, colours[: len(descriptors)], marker="s", edgecolors="k")
    return _rendered(figure)
