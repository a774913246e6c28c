"""The classifier and the count regressor beside LightGBM."""

import numpy as np
from sklearn.metrics import log_loss, mean_poisson_deviance

from benchmarks import datasets
from benchmarks.report import duration

#: A small table has this share of its rows held out, and counts are scored in this many folds.
SHARE, FOLDS = 0.25, 5
AUTO = {"kernel": "auto"}


def _hpc():
    return datasets.from_r("modeldata/hpc_data", "class", share=SHARE)


CLASSES = {
    'late flights, `kernel="auto"`': (datasets.late_arrivals, AUTO),
    "hpc_data": (_hpc, {}),
    'hpc_data, `kernel="auto"`': (_hpc, AUTO),
}
COUNTS = {"rwm5yr": {}, 'rwm5yr, `kernel="auto"`': AUTO}


def measure(bench):
    classes, counts = bench.table("classes"), bench.table("counts")
    for name in filter(bench.wants, CLASSES):
        classes.add({"data": name} | _classes(bench, *CLASSES[name]))
    for name in filter(bench.wants, COUNTS):
        counts.add({"data": name} | _counts(bench, COUNTS[name]))


def _classes(bench, load, settings):
    split = bench.shortened(load())
    (our_time, ours), (their_time, theirs) = (
        bench.call("dsgp", "classify", split, bench.size(256), **settings),
        bench.call("LightGBM", "classify", split),
    )
    ours, theirs = (log_loss(split.y_test, p, labels=np.unique(split.y)) for p in (ours, theirs))
    return {
        "rows, inputs": "{:,}, {}".format(*split.x.shape),
        "log loss": f"{ours:.4f} / {theirs:.4f}",
        "over LightGBM's": f"{ours / theirs:.3f}",
        "time": f"{duration(our_time)} / {duration(their_time)}",
    }


def _counts(bench, settings):
    x, y, *_ = datasets.from_r("COUNT/rwm5yr", "docvis", share=0)
    fold = np.random.default_rng(0).integers(FOLDS, size=len(y))
    splits = [bench.shortened(datasets.held_out(x, y, fold == k)) for k in range(FOLDS)]
    ours = [bench.call("dsgp", "count", each, bench.size(256), **settings) for each in splits]
    theirs = [bench.call("LightGBM", "count", each) for each in splits]
    y = np.concatenate([each.y_test for each in splits])
    both = [np.concatenate(each, axis=1) for each in (ours, theirs)]
    by_fold = [np.std((s.y_test - mean) / std) for s, (mean, std) in zip(splits, ours, strict=True)]
    return {
        "sd of standardised errors": " / ".join(f"{np.std((y - m) / std):.2f}" for m, std in both),
        "dsgp's, by fold": ", ".join(f"{each:.2f}" for each in by_fold),
        "Poisson deviance": " / ".join(f"{mean_poisson_deviance(y, m):.3f}" for m, _ in both),
    }
