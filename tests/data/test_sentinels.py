import numpy as np
import pytest

import dsgp
from dsgp.data.sentinels import find_sentinel

RNG, N = np.random.default_rng(0), 2000
NORMAL = RNG.normal(size=N)


def mixed(values, other, share):
    return np.where(np.arange(len(values)) < share * len(values), other, values)


@pytest.mark.parametrize(
    ("values", "code", "share"),
    [
        (5 + NORMAL, -999, 0.1),
        (5 + NORMAL, -999, 0.002),
        (5 + NORMAL, -999, 0.7),
        (5 + NORMAL[:20], -999, 0.1),
        (RNG.uniform(0, 12, N).round(1), -200, 0.18),
        (20 + 8 * NORMAL, -200, 0.04),
        (RNG.uniform(2, 1500, N).round(), -200, 0.18),
        (RNG.uniform(-400, 8000, N), -9999, 0.01),
        (RNG.poisson(1, N), -99, 0.05),
        (NORMAL, 9999, 0.01),
        (NORMAL, 1e20, 0.01),
        (NORMAL, float(np.float32(-999.9)), 0.01),
        (mixed(NORMAL, -998, 0.2), -999, 0.1),
        (RNG.standard_t(2, N), -9999, 0.05),
    ],
)
def test_a_code_is_found_unless_it_is_declared_real(values, code, share):
    sample = mixed(values, code, share)
    assert find_sentinel(np.append(sample, np.nan)) == code
    assert find_sentinel(sample, [round(code, 1), -998]) is None


ORDINARY = {
    "no rows": np.empty(0),
    "constant": np.full(N, -999.0),
    "zero-inflated": mixed(1000 + NORMAL, 0, 0.6),
    "zero-inflated, after a log": np.log(mixed(np.exp(NORMAL), 0, 0.3) + 1e-30),
    "counts": RNG.negative_binomial(0.2, 0.01, N),
    "rare counts": mixed(np.zeros(N), RNG.poisson(1, N), 0.02),
    "classes": RNG.choice([-1, 1, 2, 100], N),
    "two classes": RNG.choice([0, 999], N),
    "censored prices": np.minimum(np.exp(12 + 0.6 * NORMAL).round(-2), 500001),
    "censored at nines": np.minimum(np.exp(6 + NORMAL).round(), 999),
    "prices that end in nines": RNG.choice([49, 99, 199, 299, 499, 999], N),
    "censored below": np.maximum(60 * NORMAL, -99),
    "heavy tails": RNG.standard_cauchy(N).round(),
    "wild values": mixed(NORMAL, RNG.uniform(-1e3, 1e3, N), 0.02),
    "one wild value, repeated": mixed(NORMAL, 1000, 0.02),
    "one broken station": mixed(3 * NORMAL, 99.9, 1 / 150),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_targets_pass(name):
    assert find_sentinel(ORDINARY[name].astype(float)) is None


def test_a_fit_stops_until_the_value_is_declared_missing_or_real():
    x, y = NORMAL[:60, None], mixed(5 + NORMAL[:60], -999, 0.1)
    gp = dsgp.ExactGP(max_iter=0, missing="drop")
    with pytest.raises(ValueError, match=r"-999 in 10.0% .*na_values=-999.*real_values=-999"):
        gp.fit(x, y)
    assert gp.fit(dsgp.open_data(x, real_values=-999), y).n_rows_ == 60
    with pytest.warns(UserWarning, match="left out 6 of 60"):
        gp.fit(dsgp.open_data(x, na_values=-999), y)
    assert gp.evaluate(x, y)["n_dropped"] == 6
