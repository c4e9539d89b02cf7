"""Selection under noise that is not iid. The search stays as it is, and reads other coordinates.

Let X = QR be a large model's columns. If Q'y has the covariance σ²A, then A^(-1/2) Q'y has that of
iid noise, so the search gets the root A^(-1/2) R. That model keeps its coefficients and its RSS.
Serial noise whitens the kept columns and the residual too, at its most probable parameters.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from itertools import repeat

import numpy as np
from scipy.special import ndtri

from lindley.checks import Array
from lindley.design import Design, Model, Powers, Rows, Sums, Term, lower_powers
from lindley.linear.nested import NestedFit
from lindley.marginal.g_prior import GPriorMarginal
from lindley.noise.check import (
    HEAVY,
    chi_square_deviate,
    kurtosis_deviate,
    ratio_in_words,
    ratio_variance,
)
from lindley.noise.projection import Projector
from lindley.noise.request import ASKED, PLAIN, Noise, assumed
from lindley.noise.residuals import Residuals
from lindley.noise.rows import row_variances
from lindley.priors import Prior

# The chance that some term's variance looks too large under iid noise.
_FALSE_ALARMS = 0.04


def selection_noise(
    design: Design, base: Model, large: Model, prior: Prior
) -> tuple[Noise, NestedFit, Array | None]:
    """The noise around a large model, that model's fit, and any multiplier of its triangle."""
    plain = GPriorMarginal(design, base, prior)
    fit = plain.least_squares(large)
    if design.rows is None and design.partitions is None:
        return assumed(design.noise), fit, None
    if not fit.rss or not fit.tested:
        return PLAIN, fit, None
    if design.n_clusters:
        return _clustered(design, fit)
    if design.noise != "unequal" and design.rows is not None and design.rows.time is not None:
        from lindley.noise import in_time

        found = in_time.contest(design, plain, large, large)
        if found is not None and found.log_odds > 0:
            whitening = found.serial.whitening(large)
            change = np.linalg.cholesky(whitening.products(whitening.mode())[0][0]).T
            why = in_time.in_words(found.serial, large, design.rows.time.name)
            # Whitening does nothing for rows that are noisier than the rest.
            deflation = _unequal(design, fit, large.terms)[2]
            return Noise("serial", why), fit, change if deflation is None else deflation @ change
    return _unequal(design, fit, large.terms)


def require_enough_clusters(design: Design, columns: int) -> None:
    if 0 < design.n_clusters < 2 * columns + 2:
        raise ValueError(
            f"{design.n_clusters} clusters are too few to measure the noise of {columns} candidate "
            f"columns, which takes {2 * columns + 2}; use fewer candidates, or test terms one at a "
            "time with compare"
        )


def _clustered(design: Design, fit: NestedFit) -> tuple[Noise, NestedFit, Array]:
    from lindley.noise.clusters import cluster_spread

    count, q = design.n_clusters, len(fit.tested)
    require_enough_clusters(design, q)
    covariance = cluster_spread(Residuals(design, fit)).covariance
    assert covariance is not None
    # The inverse of such an estimate is too large on average, by this factor.
    change = _deflation(fit, covariance * (count / (count - q - 1)))
    return Noise("clustered", f"{count:,} clusters"), fit, change


def _unequal(
    design: Design, fit: NestedFit, terms: Sequence[Term]
) -> tuple[Noise, NestedFit, Array | None]:
    projector, df = Projector.of(design.root, fit), fit.n - fit.k
    why, pooled = ASKED, fit.rss / df
    if design.noise != "unequal":
        names, starts, directions = _own_directions(fit, terms)
        checks = partial(_checks, projector, directions, starts, pooled)
        totals, squares, unseen, powers = design.total(checks)
        q = np.diff(starts, append=len(directions))
        # A leverage near 1 inflates `squares`, but no ratio is noisier than a single row's.
        ratios, squares = totals / q, np.minimum(squares, q**2)
        variances = map(ratio_variance, squares.tolist(), q.tolist(), repeat(df), unseen.tolist())
        deviates = list(map(chi_square_deviate, ratios.tolist(), variances))
        worst = int(np.argmax(deviates))
        if deviates[worst] > -ndtri(_FALSE_ALARMS / len(deviates)):
            why = ratio_in_words(ratios[worst], f"on {names[worst]}")
        elif kurtosis_deviate(powers[0] * powers[2] / powers[1] ** 2, df) > HEAVY:
            why = "it has heavy tails"
        else:
            return PLAIN, fit, None
    covariance = design.total(partial(_jackknife, projector, pooled))
    return Noise("unequal", why), fit, _deflation(fit, covariance)


def _own_directions(fit: NestedFit, terms: Sequence[Term]) -> tuple[list[str], Array, Array]:
    """What each term has beyond all that it is not a margin of, however they are coded.

    The result has the terms' names, the first row of each, and orthonormal rows in Q's coordinates.
    """
    kept, place = len(fit.kept), {column: at for at, column in enumerate(fit.tested)}
    # A row of R⁻¹ is orthogonal to every column but its own.
    duals = np.linalg.inv(fit.triangle[kept:, kept:-1])
    duals /= np.linalg.norm(duals, axis=1, keepdims=True)
    places = {term: [place[c] for c in term.columns if c in place] for term in terms}
    above: dict[Powers, list[int]] = {}
    for term, own in places.items():
        for margin in lower_powers(term.powers) if term.powers else ():
            above.setdefault(margin, []).extend(own)
    names, blocks = [], []
    for term, own in places.items():
        if own:
            rows = duals[[*above.get(term.powers, ()), *own]]
            blocks.append(rows if len(rows) == 1 else np.linalg.qr(rows.T)[0].T[-len(own) :])
            names.append(term.name)
    return names, np.cumsum([0, *map(len, blocks[:-1])]), np.concatenate(blocks)


def _checks(
    projector: Projector, directions: Array, starts: Array, pooled: float, rows: Rows
) -> Sums:
    """For each term's leverages t, Σ t r², Σ t² / (1 - h), and Σ t over the rows that have no
    residual; and then Σ 1, Σ r² and Σ r⁴."""
    (totals, squares, unseen), powers = np.zeros((3, len(starts))), np.zeros(3)
    for part in projector.chunks(rows, len(directions)):
        variances, inverse = row_variances(part, pooled)
        variances /= pooled
        shares = directions @ part.q[projector.n_kept :]
        np.square(shares, out=shares)
        if len(starts) < len(shares):
            shares = np.add.reduceat(shares, starts)
        totals += shares @ variances
        unseen += shares[:, inverse == 0].sum(axis=1)
        squares += np.square(shares, out=shares) @ inverse
        powers += np.array([len(variances), variances.sum(), variances @ variances])
    return Sums((totals, squares, unseen, powers))


def _jackknife(projector: Projector, pooled: float, rows: Rows) -> Array:
    """Q' diag(e² / (1 - h)²) Q, over the tested columns (HC3)."""
    covariance = np.zeros((len(projector.triangle) - projector.n_kept,) * 2)
    for part in projector.chunks(rows):
        scores = part.q[projector.n_kept :] * np.sqrt(row_variances(part, pooled, 2)[0])
        covariance += scores @ scores.T
    return covariance


def _deflation(fit: NestedFit, covariance: Array) -> Array:
    """A triangular A^(-1/2) in the tested rows. No direction is trusted more than under iid."""
    ratios, vectors = np.linalg.eigh(covariance / (fit.rss / (fit.n - fit.k)))
    change, tested = np.eye(len(fit.order)), slice(len(fit.kept), -1)
    change[tested, tested] = np.linalg.qr((vectors / np.sqrt(np.maximum(ratios, 1))).T, mode="r")
    return change
