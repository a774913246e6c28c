"""The sparse GP regressor."""

from typing import Any

from dsgp.estimators.regression import Regressor
from dsgp.kernels import Kernel
from dsgp.model import predict
from dsgp.preparation import PowerTransform
from dsgp.training.settings import Settings


class SparseGP(Regressor):
    """Gaussian process regression through M inducing points, in O(N M^2) time and flat memory.

    Parameters
    ----------
    n_inducing : int or "auto"
        M. It is capped at the number of distinct rows. "auto" doubles it, up to 1,024, until the
        score of held-out rows stops improving.
    method : {"tight", "vfe", "fitc", "pep", "dtc", "sor", "svgp"}
        The approximation: Titsias's bounds of 2025 and 2009, Snelson and Ghahramani's SPGP,
        Power EP, the projected process, the subset of regressors, or "vfe" trained on minibatches.
    pep_power : float
        For "pep": from near 0, which is "vfe", to 1, which is "fitc".
    batch_size : int or "auto"
        For "svgp": the rows in a minibatch.
    kernel : dsgp.kernels.Kernel or "auto", optional
        By default, squared exponential with a lengthscale for each input. Values given to the
        kernel are the start; the others are found from the data. "auto" chooses a kernel by the
        score of held-out rows.
    noise : {"gaussian", "varying", "student-t", "auto"}
        Noise of one size, of a size that depends on the inputs, or with heavy tails, which all but
        ignores wild targets. "auto" takes the first unless another is clearly better.
    noise_variance : float, optional
        The start of the learned noise. It may be 0 if it is fixed and `y_variance` is given.
    target_transform : {None, "log", "power", "auto"} or a fit's `target_transform_`
        Model a transformed target. "power" learns a Box-Cox or Yeo-Johnson power, and "auto"
        keeps it only if it clearly helps. Results stay in the target's own units.
    trend : {"constant", "zero", "linear"}
        The prior mean, set by least squares before the GP is fitted.
    unknown_mean : bool
        Then estimate the trend by generalised least squares, and count its error in the error
        bars, as ordinary and universal kriging do.
    inducing : array or {"auto", "random", "kmeans", "variance", "info-gain", "smola-bartlett"}
        Where the inducing inputs start. An (M, D) array also sets M.
    fixed : any of "inducing", "kernel" and "noise"
        What to hold at its start value.
    max_iter : int, optional
        The most iterations in any stage. It replaces the last stage's default budget, and 0
        conditions on the data at the start values.
    tol : float, optional
        Stop when the last few iterations have raised the objective by less than this, per row
        and iteration. The default runs from 1e-8 for a tiny problem to 2.5e-4 for a large one,
        and shrinks in proportion after 50 iterations.
    max_time : float, optional
        Seconds for `fit`, the last pass over all rows included.
    warm_start : bool
        Start from the last fit's parameters.
    jitter : float or "auto"
        Added to the diagonal of K_mm, as a share of that diagonal's mean.
    missing : {"error", "drop", "impute"}
        What to do with a row that has a NaN, an infinity or an unseen level. "impute" keeps it
        if it has a target.
    random_state : int
        The same seed, data and kind of machine give the same model, on any number of workers.
    verbose : bool or "auto"
        Show progress. "auto" does so on a terminal or in Jupyter, after a second or two.

    Attributes
    ----------
    objective_, kernel_, noise_variance_, inducing_, jitter_
        The log objective on all rows, and the parameters that reach it.
    noise_, target_transform_, outliers_
        What was chosen, which can be passed back in; and under "student-t" the numbers of the
        wildest rows, up to 1,000.
    trend_intercept_, trend_coef_, trend_intercept_std_, trend_coef_std_
        The trend, with a slope for each input, and its standard errors if the mean is unknown.
    relevance_ : dict
        Each input's effect on the mean, as a share of the strongest input's.
    n_iter_, converged_, stop_reason_, history_
        The last stage's iterations, how it ended, and a record of every iteration.
    n_rows_, n_dropped_, n_features_in_, feature_names_in_, input_names_
        What the data held. `input_names_` has a name for each column of `inducing_`.
    """

    def __init__(
        self,
        n_inducing: int | str = 256,
        *,
        method: str = "tight",
        pep_power: float = 0.5,
        batch_size: int | str = "auto",
        kernel: Kernel | str | None = None,
        noise: str = "gaussian",
        noise_variance: float | None = None,
        target_transform: PowerTransform | str | None = None,
        trend: str = "constant",
        unknown_mean: bool = False,
        inducing: Any = "auto",
        fixed: Any = (),
        max_iter: int | None = None,
        tol: float | None = None,
        max_time: float | None = None,
        warm_start: bool = False,
        jitter: float | str = "auto",
        missing: str = "error",
        random_state: Any = 0,
        verbose: bool | str = "auto",
    ) -> None:
        self.n_inducing = n_inducing
        self.method = method
        self.pep_power = pep_power
        self.batch_size = batch_size
        self.kernel = kernel
        self.noise = noise
        self.noise_variance = noise_variance
        self.target_transform = target_transform
        self.trend = trend
        self.unknown_mean = unknown_mean
        self.inducing = inducing
        self.fixed = fixed
        self.max_iter = max_iter
        self.tol = tol
        self.max_time = max_time
        self.warm_start = warm_start
        self.jitter = jitter
        self.missing = missing
        self.random_state = random_state
        self.verbose = verbose

    def residual_variance(self, X: Any, *, client: Any = None) -> Any:
        """k(x, x) - q(x, x): the prior variance that the inducing points leave unexplained."""
        return predict.residual_variance(self._model, self._inputs(X, client))

    def _settings(self) -> Settings:
        if other := {"exact": "ExactGP", "vecchia": "VecchiaGP"}.get(self.method):
            raise ValueError(f"the {self.method} GP is not a method of SparseGP: use dsgp.{other}")
        return super()._settings()
