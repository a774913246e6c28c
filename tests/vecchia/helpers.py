"""Vecchia models at known parameters, and fields of known truth."""

import numpy as np

import dsgp
from tests.helpers import start_values


def at_start(n_neighbors, inducing=0, **options):
    """A model that stays at the parameters of `tests.helpers.SE`."""
    size = {"n_inducing": inducing} if np.isscalar(inducing) else {"inducing": inducing}
    return dsgp.VecchiaGP(n_neighbors=n_neighbors, **size, **start_values() | options)


def exponential_field(side, length, seed):
    """A draw of variance 1 on a square grid of unit spacing, by circulant embedding."""
    lags = np.minimum(np.arange(4 * side), 4 * side - np.arange(4 * side))
    spectrum = np.fft.fft2(np.exp(-np.hypot(*np.meshgrid(lags, lags)) / length)).real
    white = np.random.default_rng(seed).normal(size=spectrum.shape)
    field = np.fft.ifft2(np.sqrt(np.maximum(spectrum, 0)) * np.fft.fft2(white)).real
    return np.indices((side, side)).reshape(2, -1).T.astype(float), field[:side, :side].ravel()
