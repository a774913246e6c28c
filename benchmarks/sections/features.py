"""Leave-one-out, draws, and minibatch and non-Gaussian training against GPyTorch's SVGP."""

from benchmarks import datasets
from benchmarks.problem import Problem
from benchmarks.report import duration

PEER_SECONDS, SIZE = 60, 128
#: The limits given to dsgp's fits in turn, as shares of GPyTorch's time.
LADDER = (1 / 60, 1 / 30, 1 / 15, 1 / 6, 0.3, 1)


def measure(bench):
    table = bench.table("features")
    for work, ours, against in _rows(bench):
        table.add({"work": work, "dsgp": ours, "against": against})


def _rows(bench):
    if bench.wants("10 draws"):
        yield _draws(bench)  # first, while the process's peak is its own
    if bench.wants("loo"):
        yield _loo(bench)
    if bench.wants(work := '`method="svgp"` on era5'):
        yield _training(bench, datasets.ERA5, work, labels=False, method="svgp")
    if bench.wants(work := "the classifier on late arrivals"):
        yield _training(bench, "flights", work, labels=True)


def _draws(bench):
    problem = bench.sized(Problem(1_000_000, method="tight"))
    found = bench.call("dsgp", "draws", problem, 10)
    result = f"{found['mib']:.0f} MiB at the peak, {duration(found['seconds'])}"
    return f"10 draws, {problem}", result, ""


def _loo(bench):
    problem = bench.sized(Problem(200_000, method="tight"))
    loo, predict = bench.call("dsgp", "loo_and_prediction", problem, bench.budget)
    result = f"{duration(loo)}: {loo / predict:.2f} predictions"
    against = f"`predict` with std, {duration(predict)}"
    return f"`loo`, {problem}", result, against


def _training(bench, name, work, labels, **settings):
    split, size, seconds = bench.split(name), bench.size(SIZE), 1 if bench.quick else PEER_SECONDS
    path, store = bench.file(split), bench.store(split.x, split.y)
    goal = bench.call("GPyTorch", "svgp", path, size, labels, seconds)
    key, score = ("nlpd", "log loss") if labels else ("rmse", "RMSE")
    for share in LADDER:
        limit = share * seconds
        fit = bench.call("dsgp", "fit", path, size, store, labels, max_time=limit, **settings)
        if fit[key] <= goal or fit["seconds"] < limit / 4:  # more time would not be used
            break
    return (
        f"{work}, N={len(split.y):,}, M={size}",
        f"{score} {fit[key]:.4f} in {duration(fit['seconds'])}",
        f"GPyTorch, {goal:.4f} in {seconds} s",
    )
