"""Draw the figures of docs/paper.md: the experiments of Snelson and Ghahramani (2005)."""

import warnings
from time import perf_counter

import numpy as np
from sklearn.base import clone

import dsgp
from benchmarks import datasets, drawing
from benchmarks.command import parser_for
from benchmarks.drawing import AMBER, BLUE, GREEN, GREY, ORANGE, PINK

HYPERPARAMETERS = ("kernel", "noise")
#: The ways to pick a subset of the rows, each with its label and colour.
SUBSETS = {
    "random": ("random subset", PINK),
    "info-gain": ("information gain", AMBER),
    "smola-bartlett": ("Smola-Bartlett", GREEN),
}


def starting_from(gp):
    return {"kernel": gp.kernel_, "noise_variance": gp.noise_variance_}


def error_against_size(data, name, sizes, exact_rows, max_iter):
    split = datasets.load(data, name)

    def error(gp, rows=split):
        return gp.fit(rows.x, rows.y).evaluate(split.x_test, split.y_test)["rmse"] ** 2

    exact = dsgp.ExactGP()
    reference = error(exact, split.subset(exact_rows))
    start, everything = starting_from(exact), ("inducing", *HYPERPARAMETERS)
    models = {
        look: dsgp.SparseGP(method="dtc", inducing=way, fixed=everything, **start)
        for way, look in SUBSETS.items()
    }
    spgp = {"method": "fitc", "inducing": "random", "max_iter": max_iter, **start}
    models["SPGP, fixed hyperparameters", BLUE] = dsgp.SparseGP(fixed=HYPERPARAMETERS, **spgp)
    models["SPGP, learned hyperparameters", ORANGE] = dsgp.SparseGP(**spgp)

    figure, axes = drawing.figure(height=4)
    print("M", *sizes, sep="\t")
    for (label, colour), gp in models.items():
        errors = [error(clone(gp).set_params(n_inducing=size)) for size in sizes]
        axes.loglog(sizes, errors, "o-", color=colour, label=label, markersize=4)
        print(*(f"{value:.4f}" for value in errors), label, sep="\t", flush=True)
    print(f"{reference:.4f}\tfull GP")
    axes.axhline(reference, color="black", ls="--", lw=1, label=f"full GP on {exact_rows:,} rows")
    axes.set(title=name, xlabel="inducing points, M", ylabel="test mean squared error")
    size_ticks(axes, sizes)
    drawing.plain_ticks(axes.yaxis)
    figure.legend(loc="outside right center")
    return figure


def size_ticks(axes, sizes):
    axes.set_xticks(sizes, map(str, sizes))
    axes.set_xticks([], minor=True)


def draw_fit(axes, gp, x, y, title):
    """The data, the mean with two standard deviations either side, and the inducing inputs."""
    grid = np.linspace(x.min(), x.max(), 500)
    grid += 0.2 * (grid - grid.mean())
    mean, std = gp.predict(grid[:, None], return_std=True)
    axes.fill_between(grid, mean - 2 * std, mean + 2 * std, color=BLUE, alpha=0.2, lw=0)
    axes.plot(x, y, ".", color=GREY, markersize=3)
    axes.plot(grid, mean, color=BLUE)
    axes.set(title=title, xlim=grid[[0, -1]], ymargin=0.12)
    if isinstance(gp, dsgp.SparseGP):
        draw_marks(axes, gp.inducing_, 0.03, ORANGE)
        print(f"{title}: inducing inputs at", np.sort(gp.inducing_[:, 0]).round(2))


def draw_marks(axes, z, height, colour):
    """A cross at each point, or an arrowhead at the side that it lies beyond."""
    low, high = axes.get_xlim()
    look = {"color": colour, "transform": axes.get_xaxis_transform(), "clip_on": False}
    for place in z.ravel():
        marker = "<" if place < low else ">" if place > high else "+"
        axes.plot(np.clip(place, low, high), height, marker, markersize=8, **look)


def kin40k(data):
    return error_against_size(data, "kin40k", (25, 50, 100, 200, 400), 2000, max_iter=150)


def pumadyn(data):
    return error_against_size(data, "pumadyn32nm", (5, 10, 25, 50, 100), 1024, max_iter=200)


def clump(data):
    """Where the points end depends on the clump, so each method's median of many is drawn."""
    x, y = datasets.raw(data, "snelson1d")
    exact = dsgp.ExactGP().fit(x, y)
    clumps = x.min() + np.ptp(x) / 10 * np.random.default_rng(0).random((21, 9, 1))
    held = {"fixed": HYPERPARAMETERS, **starting_from(exact)}
    figure, panels = drawing.figure(1, 3, width=10, height=3.3, sharey=True)
    draw_fit(panels[0], exact, x, y, "full GP")
    print(f"full GP: RMSE {exact.evaluate(x, y)['rmse']:.3f}")
    for axes, method, title in zip(panels[1:], ("fitc", "dtc"), ("SPGP", "PLV"), strict=True):
        fits = [dsgp.SparseGP(method=method, inducing=z, **held).fit(x, y) for z in clumps]
        errors = [gp.evaluate(x, y)["rmse"] for gp in fits]
        median = np.argsort(errors)[len(errors) // 2]
        draw_fit(axes, fits[median], x, y, f"{title} ({method})")
        draw_marks(axes, clumps[median], 0.97, "black")
        print(f"{title}: least, median and most RMSE", np.quantile(errors, [0, 0.5, 1]).round(3))
    return figure


def mcycle(data):
    x, y = datasets.raw(data, "mcycle")
    models = {"full GP": dsgp.ExactGP(), "SPGP, M=10": dsgp.SparseGP(10, method="fitc")}
    figure, panels = drawing.figure(1, 2, sharey=True)
    fold = np.arange(len(y)) % 10
    for axes, (title, gp) in zip(panels, models.items(), strict=True):
        draw_fit(axes, gp.fit(x, y), x, y, title)
        axes.set_xlabel("time (ms)")
        scores = [
            clone(gp).fit(x[fold != k], y[fold != k]).evaluate(x[fold == k], y[fold == k])["nlpd"]
            for k in range(10)
        ]
        summary = f"mean {np.mean(scores):.2f}, median {np.median(scores):.2f}"
        print(f"{title}: log evidence {gp.objective_:.1f}; NLPD of 10 folds: {summary}")
    panels[0].set_ylabel("acceleration (g)")
    return figure


def noise(data):
    split, sizes = datasets.load(data, "power"), (8, 16, 32, 64, 128, 256)
    figure, (left, right) = drawing.figure(1, 2, sharex=True)
    for method, label, colour in [("fitc", "SPGP (fitc)", ORANGE), ("tight", "tight", BLUE)]:
        fits = [dsgp.SparseGP(size, method=method).fit(split.x, split.y) for size in sizes]
        scores = [gp.evaluate(split.x_test, split.y_test) for gp in fits]
        found = {key: [score[key] for score in scores] for key in ("rmse", "nlpd")}
        found["noise"] = [gp.noise_variance_**0.5 for gp in fits]
        look = {"color": colour, "marker": "o", "markersize": 4}
        left.semilogx(sizes, found["noise"], label=f"{label}: noise sd", **look)
        left.semilogx(sizes, found["rmse"], label=f"{label}: test RMSE", color=colour, ls=":")
        right.semilogx(sizes, found["nlpd"], label=label, **look)
        print(method, {key: np.round(values, 3).tolist() for key, values in found.items()})
    left.set(ylabel="standard deviations of the target", ylim=(0, None))
    right.set(ylabel="test NLPD (lower is better)")
    for axes in (left, right):
        axes.set_xlabel("inducing points, M")
        size_ticks(axes, sizes)
        axes.legend()
    return figure


FIGURES = {draw.__name__: draw for draw in (kin40k, pumadyn, clump, mcycle, noise)}


def main():
    options = parser_for(__doc__, tuple(FIGURES)).parse_args()
    warnings.filterwarnings("ignore", "The noise has collapsed")
    for name in options.only:
        print(f"\n## {name}", flush=True)
        start = perf_counter()
        drawing.save(FIGURES[name](options.data), drawing.IMAGES / f"paper-{name}.png")
        print(f"{name} took {perf_counter() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
