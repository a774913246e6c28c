"""The choices of a Vecchia fit. Each step takes the best trial so far, and returns the new best."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from dsgp.kernels import Kernel
from dsgp.training.candidates import SHAPES, Candidate
from dsgp.training.data import TrainingData
from dsgp.training.settings import Settings
from dsgp.training.vecchia.fitter import CONTEXT, LOOSE, TRIAL_NEIGHBOURS, Fitter
from dsgp.training.vecchia.learner import Learner
from dsgp.training.vecchia.patches import patches
from dsgp.training.vecchia.pool import Pool
from dsgp.training.vecchia.power import best_power, with_power
from dsgp.training.vecchia.validation import Gain, Trial, gain

#: The rows in the blocks on which starts are raced, candidates compared, and the best polished.
_FEW, _SOME, _MANY = 2048, 4096, 8192
#: Starts of up to this many lengthscales are raced on half as many rows.
_FEW_INPUTS = 8
#: A polish stops at this gain per row and iteration.
_TIGHT = 2e-4
#: A polish by minibatches has up to this many rounds of this many steps. It goes on while the
#: squared error of the held-out rows falls by this share.
_ROUNDS, _STEPS, _ROUND_GAIN = 3, 100, 0.03
#: The rows of context for a block in a table's last stage.
_WIDE_CONTEXT = 128
#: The counts of neighbours that are tried on a map. The next is taken if the error falls this much.
_MAP_NEIGHBOURS, _NEIGHBOUR_GAIN = (32, 64), 0.02
#: A table has this many neighbours. With no more rows than the second, every row is a neighbour.
_TABLE_NEIGHBOURS, _ALL_NEIGHBOURS = 128, 256
#: The usual count of inducing points, and larger counts with the share by which each must cut the
#: error. One is tried only if the last increase, of neighbours or of points, cut it by that much.
_INDUCING, _MORE_INDUCING = 32, {256: 0.02, 1024: 0.3}
#: Nor is one tried if N M would pass this, since the pass over all rows would take too long.
_MOST_CROSS_ENTRIES = 2**30
#: The short start's lengthscale is this many times the spacing of the rows.
_SPACINGS = 8.0
#: Before there is a model to judge by, a target this many spreads from the median is set aside.
_FAR_TARGET = 6.0
#: Outliers are discounted if the squared error then falls by this share.
_OUTLIER_GAIN = 0.08
#: A transform must gain this much log density a row, and may add this share to the squared error.
_TRANSFORM_GAIN, _TRANSFORM_LOSS = 0.03, 0.02
#: On few rows it must also gain this much in all.
_TRANSFORM_NATS = 4.0
#: With fewer held-out rows than this, nothing can be judged, and the plain model stands.
_LEAST_HELD_OUT = 8
#: A small fit of up to this many parameters is climbed to the very top.
_FEW_PARAMETERS = 32
#: On few rows, a shape is clearly likelier if it gains this many nats.
_CLEAR_LIKELIHOOD = 1.0
#: A kernel is far likelier than a simpler one if it gains this for each further parameter.
_NATS_A_PARAMETER = 3.0
#: A new run's noise starts at no less than this share of a typical squared error.
_NOISE_SHARE = 0.1
#: The next smoother shape starts at this share of the lengthscales.
_SHORTER = 0.6


class Search(Fitter):
    #: Error bars are calibrated with at most this many neighbours.
    calibration_neighbours: ClassVar[int] = 256

    def __init__(self, settings: Settings, data: TrainingData, learner: Learner) -> None:
        super().__init__(settings, data, learner)
        #: Of the targets in their own units.
        self.spread = replace(self.pool, data=data.transformed(None)).spread

    @property
    def may_choose(self) -> bool:
        return not self.learner.interrupted and len(self.pool.held_out) >= _LEAST_HELD_OUT

    def first_pool(self, robust: bool) -> Pool:
        """If `robust`, with the targets that are far from all the others set aside."""
        pool, y = self.pool, self.pool.dense.y
        far = np.abs(y - np.median(y)) > _FAR_TARGET * pool.spread
        return replace(pool, outliers=pool.dense.number[far]) if robust else pool

    def race(self, robust: bool) -> Trial:
        """The better of a long lengthscale and one set by the spacing of the rows."""
        pool = self.first_pool(robust)
        starts = {"long": self.start(None, pool)}
        n_inputs = np.count_nonzero(pool.data.hint.spread) or 1
        short = _SPACINGS * len(pool.dense) ** (-1 / n_inputs)
        if short < 1 or pool.is_small:
            starts["short"] = self.start(min(short, np.sqrt(n_inputs) / 3), pool)
        blocks = self._blocks(
            starts["long"], _FEW if pool.is_small or n_inputs > _FEW_INPUTS else _FEW // 2
        )
        found = [self._fit("race", start, blocks, 12, LOOSE, k) for k, start in starts.items()]
        best = max(found, key=lambda trial: trial.score)
        return self.refit("plain", best, _SOME, 15)

    def on_patches(self, best: Trial) -> Trial:
        """Move from the random sample to patches of the source, unless it has all the rows."""
        data = best.pool.data
        if data.scan.complete or self.learner.interrupted:
            return best
        pool = self.pool = Pool.of(data, patches(data, best.pool.space(best.parameters.kernel)))
        if len(best.pool.outliers):
            pool = pool.with_outliers_found(best.parameters)
        return self.refit("patches", replace(best, pool=pool), _SOME, 20)

    def outliers(self, best: Trial, forced: bool) -> Trial:
        """Set aside the rows that their neighbours contradict, if that helps or is `forced`."""
        everyone = replace(best.pool, outliers=np.empty(0, int))
        plain = replace(best, pool=everyone) if len(best.pool.outliers) else best
        pool = best.pool.with_outliers_found(best.parameters)
        if not len(pool.outliers):
            return plain
        clean = replace(best, pool=pool)
        found = self._outlier_gain(plain, clean)
        if not found.clearly_over(_OUTLIER_GAIN, 0.5) and found.clearly_over(0.0):
            # The outliers inflated the fitted noise, which hides part of the gain.
            clean = self.refit("outliers", clean, _FEW, 10)
            found = self._outlier_gain(plain, clean)
        if not (forced or found.clearly_over(_OUTLIER_GAIN, 0.5)):
            return plain
        clean = self.refit("outliers", clean, _SOME, 15)
        return replace(clean, pool=pool.with_outliers_found(clean.parameters))

    def transform(self, best: Trial, forced: bool) -> Trial:
        """The power under which the targets are likeliest, if it clearly helps or is `forced`."""
        blocks = self._blocks(best, _SOME)
        power, nats_a_row = best_power(best, blocks)
        if not forced and nats_a_row < _TRANSFORM_GAIN + _TRANSFORM_NATS / len(best.pool.dense):
            return best
        found = self.refit("transform", with_power(best, power, self.settings.held), _SOME, 15)
        change = Gain.of(best.errors, found.errors, self.spread)
        return found if forced or change.mean + change.error > -_TRANSFORM_LOSS else best

    def untransformed(self, best: Trial) -> Trial:
        """A finished trial, learned again in the target's own units."""
        plain = self.with_inducing(with_power(best, None, self.settings.held), 0)
        plain = self.refit("transform", plain.with_neighbours(TRIAL_NEIGHBOURS), _SOME, 8)
        plain = self.polish(plain).with_neighbours(best.n_neighbors)
        return self.with_inducing(plain, len(best.parameters.inducing))

    def refine_power(self, best: Trial) -> Trial:
        power = best_power(best, self._blocks(best, _MANY))[0]
        return with_power(best, power, self.settings.held)

    def learned_inputs(self, best: Trial) -> Trial:
        """Warps and a full metric, or one of them, if the held-out rows then do clearly better."""
        assert best.candidate
        options = best.candidate.enriched(best.parameters.kernel, best.pool.data.hint)
        if best.pool.is_map:  # its inputs are most likely coordinates, so it starts with the metric
            options = options[::-1][: None if best.pool.is_small else 2]
        for candidate in options:
            found = self.refit("inputs", self._as(best, candidate), _SOME, 20)
            errors = 1.5 if best.pool.is_small else 1.0
            if best.pool.is_large_table and _is_far_likelier(found, best):
                errors = -1.0  # it need only do no clear harm
            if self._beats(found, best, 0.0, errors):
                return found
            if not best.pool.is_small and not best.pool.is_map:
                # It gets a second try on more rows. Those are too many to overfit, so if warps and
                # a metric together do not help, neither is tried alone.
                found = self.refit("inputs", found, _MANY, 15)
                return found if self._beats(found, best, 0.0, errors=0.0) else best
        return best

    def smoothness(self, best: Trial) -> Trial:
        """Go rougher or smoother for as long as that does better. Many rows are usually rough."""
        blocks = self._blocks(best, _SOME)
        first = best = self._fit("smoothness", best, blocks, 10, LOOSE)
        for step in (1, -1) if best.pool.is_small else (-1, 1):
            while best.candidate and 0 <= best.candidate.smoothness + step < len(SHAPES):
                candidate = replace(best.candidate, smoothness=best.candidate.smoothness + step)
                starts = [self._as(best, candidate, rescale=True)]
                if best.pool.is_small:  # the last shape's optimum may be a poor start for the next
                    starts.append(self._as(self.start(1.0, best.pool), candidate))
                fits = [self._fit("smoothness", start, blocks, 10, LOOSE) for start in starts]
                found = max(fits, key=lambda trial: trial.score)
                if not self._is_better_shape(found, best):
                    break
                best = found
            if best is not first:
                break
        return best

    def second_scale(self, best: Trial) -> Trial:
        """On a map, add a rough kernel to cross the gaps, unless the best one is rough already."""
        if not (best.candidate and best.candidate.smoothness and best.gap_errors):
            return best
        candidate = replace(best.candidate, second_scale=True)
        found = self.refit("scales", self._as(best, candidate), _FEW, 25, _TIGHT)
        found = self.refit("scales", found, _SOME, 8)
        return found if self._beats(found, best, 0.02, 0.5) else best

    def polish(self, best: Trial) -> Trial:
        """On the most rows, and again on new blocks if it was still gaining."""
        if _has_learned_inputs(best) and best.pool.is_large_table:
            return self._polish_by_minibatches(best)
        context = CONTEXT if best.pool.is_map else _WIDE_CONTEXT
        for _ in range(0 if best.pool.is_small else 2):
            best = self._fit("last", best, self._blocks(best, _MANY, context), 20, _TIGHT)
            if self.learner.outcome != "max_iter" or self.learner.last_gain < LOOSE:
                break
        return best

    def _polish_by_minibatches(self, best: Trial) -> Trial:
        """Each round runs to its last step, so the held-out rows say whether it has converged."""
        for _ in range(_ROUNDS):
            before, best = best, self.climb("last", best, _STEPS)
            if not (gaining := self._beats(best, before, _ROUND_GAIN)):
                break
        if self.learner.n_iter >= _STEPS and not self.learner.interrupted:
            self.learner.outcome = "budget" if gaining else "converged"
        return best

    def neighbours(self, best: Trial) -> Trial:
        if len(best.pool.dense) <= _ALL_NEIGHBOURS:
            return best.with_neighbours(_ALL_NEIGHBOURS)
        if not best.pool.is_map or best.pool.is_small:
            return best.with_neighbours(_TABLE_NEIGHBOURS)
        best = best.with_neighbours(_MAP_NEIGHBOURS[0])
        for count in _MAP_NEIGHBOURS[1:]:
            if not self._beats(found := best.with_neighbours(count), best, _NEIGHBOUR_GAIN, 0.5):
                break
            best = found
        return best

    def inducing_points(self, best: Trial) -> Trial:
        """More are tried only where rows beyond the nearest still tell something."""
        before = best.with_neighbours(TRIAL_NEIGHBOURS)

        def gains(new: Trial, old: Trial, least: float) -> bool:
            found = Gain.of(old.first_errors, new.first_errors, self.spread)
            return self.may_choose and found.clearly_over(least, 0.5)

        for count, least in _MORE_INDUCING.items():
            worth = best.n_neighbors == _TABLE_NEIGHBOURS and len(best.pool.dense) > 2 * count
            worth = worth and count * best.pool.data.n_rows <= _MOST_CROSS_ENTRIES
            if not (worth and gains(best, before, least + _NEIGHBOUR_GAIN)):
                break
            if not gains(more := self.with_inducing(best, count), best, least):
                break
            before, best = best, more
        return best if len(best.parameters.inducing) else self.with_inducing(best, _INDUCING)

    def on_all_rows(self, best: Trial) -> Trial:
        """A small fit ends at the optimum of its own objective, with its trend and every row."""
        if not best.pool.is_small:
            return best
        blocks = best.pool.blocks(best.parameters.kernel, best.n_neighbors, _MANY, all_rows=True)
        many = _has_learned_inputs(best) or best.size > _FEW_PARAMETERS
        limits = (20, _TIGHT) if many else (100, 1e-6)
        return self._fit("last", best, blocks, *limits, trend=self.settings.trend)

    def _as(self, trial: Trial, candidate: Candidate, rescale: bool = False) -> Trial:
        """The trial's values in another structure. A smoother shape needs shorter lengthscales."""
        trial = self._with_some_noise(trial)
        kernel: Kernel = candidate.start(self.hint(trial.pool), trial.parameters.kernel)
        if rescale and trial.candidate:
            kernel = _rescaled(kernel, candidate.smoothness - trial.candidate.smoothness)
        return replace(
            trial, candidate=candidate, parameters=replace(trial.parameters, kernel=kernel)
        )

    def _beats(self, new: Trial, old: Trial, least: float, errors: float = 1.0) -> bool:
        return self.may_choose and gain(old, new, self.spread).clearly_over(least, errors)

    def _is_better_shape(self, new: Trial, old: Trial) -> bool:
        """Whether it predicts clearly better. On few rows, a clearly likelier shape also wins
        unless it predicts clearly worse.
        """
        n_rows, likelier = len(old.pool.dense), new.score > old.score
        if old.pool.is_small and (new.score - old.score) * n_rows > _CLEAR_LIKELIHOOD:
            return not (self.learner.interrupted or self._beats(old, new, 0.0, errors=2.0))
        return self._beats(new, old, 0.0, errors=1.5 if likelier else 2.0)

    def _outlier_gain(self, plain: Trial, clean: Trial) -> Gain:
        """A small table is judged on all its rows, since one outlier touches few of them."""
        if not plain.pool.is_small:
            return Gain.of(plain.errors, clean.errors, self.spread)
        rows = plain.pool.dense
        return Gain.of(plain.errors_of(rows), clean.errors_of(rows), self.spread)

    def _with_some_noise(self, trial: Trial) -> Trial:
        """A noise that has fallen to nothing has no gradient, so a new run starts it higher."""
        if "noise" in self.settings.held or not self.may_choose:
            return trial
        least = _NOISE_SHARE * float(np.median(trial.errors**2))
        noise = {"noise_variance": max(trial.parameters.noise_variance, least)}
        return replace(trial, parameters=trial.parameters.with_values(noise))


def _has_learned_inputs(trial: Trial) -> bool:
    return bool(trial.candidate and (trial.candidate.warps or trial.candidate.metric))


def _is_far_likelier(new: Trial, old: Trial) -> bool:
    """Whether it gains much more log density than its further parameters would by chance."""
    return (new.score - old.score) * _SOME > _NATS_A_PARAMETER * (new.size - old.size)


def _rescaled(kernel: Kernel, smoother_by: int) -> Kernel:
    """With the first term's lengthscales changed for a shape this many steps smoother."""
    names = (name for name in kernel.values() if name.endswith("lengthscale") and "k2" not in name)
    return kernel.with_values(
        {name: kernel.values()[name] * _SHORTER**smoother_by for name in names}
    )
