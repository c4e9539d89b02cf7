"""The sandwich for clusters of rows that may be dependent in any way (CR2).

For a cluster c, let G = Q_c'Q_c, and let E pick Q's tested columns. Its score is
E'(I - G)^(-1/2) Q_c'e_c, and S is the sum of the scores' squares. Under iid noise a score has the
covariance `own` = E'GE, and two scores have -B_c'B_d, where B = G (I - G)^(-1/2) E. So sums over
each cluster's rows are all that is needed, and those add up over the parts of a table.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from lindley._kernels.residuals import LEAST_SLACK, add_by_group
from lindley.checks import Array
from lindley.design import Design, Rows, Sums
from lindley.linear.groups import Factor
from lindley.noise.projection import Projector, counted_factor
from lindley.noise.residuals import Residuals
from lindley.noise.rows import Spread

# Up to this many values, every cluster's G is formed. Beyond it, only those of large leverage are:
# for the others (I - G)^(-1/2) is I + G / 2, to within a few parts in ten million.
_FEW_VALUES, _SMALL_LEVERAGE = 2e5, 1e-3
_MOST_VALUES = 1e8
# Up to this many scores, the covariances of all pairs of them are formed.
_FEW_SCORES = 1500


class Scores(NamedTuple):
    """Each cluster's score (clusters, q), `own` (clusters, q, q) and B' (clusters, q, k)."""

    values: Array
    own: Array
    loadings: Array
    # What an absorbed factor that crosses the clusters adds to the pairs' B_c'B_d, if known.
    crossed: Array | float = 0.0


def cluster_spread(residuals: Residuals) -> Spread:
    design, fit, projector = residuals.design, residuals.fit, residuals.projector
    # A factor whose levels each lie within one cluster leaves the scores as they are.
    is_crossed = projector.level_means is not None and not _levels_are_nested(design)
    scores = (_crossed_scores if is_crossed else _scores)(design, projector)
    unmeasured = np.eye(fit.k - fit.k_null) - scores.own.sum(axis=0)
    if np.linalg.eigvalsh(unmeasured)[-1] > 0.25:
        raise ValueError(
            "a tested effect is that of a single cluster, so the variation between clusters cannot "
            "measure its error; test something that varies within clusters or across several"
        )
    covariance = scores.values.T @ scores.values + unmeasured * (fit.rss / (fit.n - fit.k))
    all_pairs, trace_pairs = _squares(scores.own) + _between(scores)
    return Spread.of(covariance, all_pairs, trace_pairs)


def _squares(blocks: Array) -> Array:
    """Over some q × q blocks P, Σ tr(P²) + tr(P)², and Σ |P|²."""
    traces = np.einsum("...ii", blocks)
    crossed = (blocks * blocks.swapaxes(-1, -2)).sum()
    return np.array([crossed + np.square(traces).sum(), np.square(blocks).sum()])


def _between(scores: Scores) -> Array:
    """The same over B_c'B_d, for all pairs of different clusters."""
    count, q, k = scores.loadings.shape
    if count * q <= _FEW_SCORES:
        stacked = scores.loadings.reshape(count * q, k)
        blocks = (stacked @ stacked.T + scores.crossed).reshape(count, q, count, q).swapaxes(1, 2)
        blocks[np.arange(count), np.arange(count)] = 0.0
        return _squares(blocks)
    if count * (q * k) ** 2 > 1e10:
        # Among so many scores, the pairs add a share of about k / (q count).
        return np.zeros(2)
    flat = scores.loadings.reshape(count, q * k)
    sums = (flat.T @ flat).reshape(q, k, q, k)
    every_pair = (
        np.einsum("iajb,ibja", sums, sums) + np.square(sums).sum(),
        np.square(np.einsum("iaib->ab", sums)).sum(),
    )
    return np.maximum(every_pair - _squares(scores.loadings @ scores.loadings.swapaxes(1, 2)), 0)


def _scores(design: Design, projector: Projector) -> Scores:
    k, kept, count = len(projector.triangle), projector.n_kept, design.n_clusters
    q = k - kept
    _require_space(count * (q + 2) * k)
    if count * k * k <= _FEW_VALUES:
        large, values, loadings = np.arange(count), np.empty((count, q)), np.empty((count, q, k))
    else:
        factor = counted_factor(design.rows, projector)
        if factor is None:
            sums, leverage = design.total(partial(_sums, projector, kept, np.arange(count)))
        else:
            projector = projector.led_by(factor)
            sums, leverage = design.total(partial(_counted_sums, projector, factor))
        loadings, along = sums[:, :q], sums[:, q]
        values = along[:, kept:] + np.einsum("cqk,ck->cq", loadings, along) / 2
        large = np.flatnonzero(leverage > _SMALL_LEVERAGE)
    own = loadings[:, :, kept:].copy()
    if len(large):
        _require_space(len(large) * k * k)
        places = np.full(count, -1)
        places[large] = np.arange(len(large))
        sums, _ = design.total(partial(_sums, projector, 0, places))
        shares, vectors = np.linalg.eigh(sums[:, :k])
        # A direction that a cluster has to itself leaves no residual.
        has_residual = 1 - shares > LEAST_SLACK
        stretch = has_residual / np.sqrt(np.maximum(1 - shares, LEAST_SLACK))
        tested, back = vectors[:, kept:], vectors.swapaxes(1, 2)
        values[large] = ((tested * stretch[:, None]) @ (back @ sums[:, k, :, None]))[:, :, 0]
        loadings[large] = (tested * (shares * stretch)[:, None]) @ back
        own[large] = (tested * (shares * has_residual)[:, None]) @ tested.swapaxes(1, 2)
    return Scores(values, own, loadings)


def _require_space(values: float) -> None:
    if values > _MOST_VALUES:
        raise ValueError(
            f"these clusters and columns need {values:.2g} sums, and the limit is "
            f"{_MOST_VALUES:.0g}; use fewer columns, or larger clusters"
        )


def _sums(projector: Projector, first: int, places: Array, rows: Rows) -> Sums:
    """For each cluster with a place: Σ (Q's columns from `first` on, e) times Q'; and tr G."""
    assert rows.clusters is not None
    k, count = len(projector.triangle), places.max() + 1
    # The last leverage takes the rows of the clusters that have no place.
    sums, leverage = np.zeros((count, k - first + 1, k)), np.zeros(count + 1)
    for part in projector.chunks(rows):
        codes = places[rows.clusters.codes[part.span]]
        add_by_group(np.vstack([part.q[first:], part.residuals]), part.q, codes, sums)
        np.add.at(leverage, codes, np.einsum("ij,ij->j", part.q, part.q))
    return Sums((sums, leverage[:-1]))


def _counted_sums(projector: Projector, factor: Factor, rows: Rows) -> Sums:
    """`_sums` from Q's tested columns on, where a factor leads Q and its columns are not formed.

    Its part of the sums comes from those by cluster and level. The absorbed levels' means drop out,
    as each lies within a cluster, and every column of Q adds up to 0 within it.
    """
    assert rows.clusters is not None
    assert rows.groups is not None
    (own, means, rest), count = projector.split(factor), rows.clusters.n_levels
    k, kept, size = len(rest.triangle), rest.n_kept, len(own)
    sums, cells = np.zeros((count, k - kept + 1, k)), np.zeros((count * size, 1, k - kept + 1))
    own_squares, mean_squares = (np.einsum("ij,ij->i", table, table) for table in (own, means))
    leverage = np.zeros(count)
    for part in rest.chunks(rows):
        clusters, levels = rows.clusters.codes[part.span], factor.values.codes[part.span]
        left, roots = np.vstack([part.q[kept:], part.residuals]), np.sqrt(part.weights)
        add_by_group(left, part.q, clusters, sums)
        add_by_group(np.full((1, len(levels)), roots), left, clusters * size + levels, cells)
        of_factor = own_squares.take(levels) - mean_squares.take(rows.groups.codes[part.span])
        of_rest = np.einsum("ij,ij->j", part.q, part.q)
        np.add.at(leverage, clusters, part.weights * of_factor + of_rest)
    by_factor = cells.reshape(count, size, -1).swapaxes(1, 2) @ own
    return Sums((np.concatenate([by_factor, sums], axis=2), leverage))


def _levels_are_nested(design: Design) -> bool:
    homes = np.array(design.gather(_homes))
    return bool(((homes == homes.max(axis=0)) | (homes == -1)).all() and homes.min() >= -1)


def _homes(rows: Rows) -> Array:
    """Each level's cluster: -1 if it has no rows here, and -2 if it has several clusters."""
    assert rows.groups is not None
    assert rows.clusters is not None
    homes, levels = np.full(rows.groups.n_levels, -1), rows.groups.codes
    homes[levels] = rows.clusters.codes
    homes[levels[homes[levels] != rows.clusters.codes]] = -2
    return homes


def _crossed_scores(design: Design, projector: Projector) -> Scores:
    """With levels that cross the clusters, (I - H_cc)^(-1/2) U comes from its binomial series."""
    from scipy.sparse import csr_array

    rows = design.rows
    if rows is None or rows.groups is None or rows.clusters is None or projector.absorbed is None:
        raise ValueError(
            "on a dask DataFrame, each level of a factor of many levels must lie within one "
            "cluster; bring the columns into memory"
        )
    whole, clusters, count = projector.whole(rows), rows.clusters.codes, rows.clusters.n_levels
    cells, cell = np.unique(rows.groups.codes * count + clusters, return_inverse=True)
    dummies = np.sqrt(whole.weights / projector.absorbed.mass[rows.groups.codes])[None]

    def by_group(left: Array, right: Array, codes: Array, size: int) -> Array:
        sums = np.zeros((size, len(left), len(right)))
        add_by_group(left, right, codes, sums)
        return sums

    def hat(columns: Array) -> Array:
        """H_cc times the columns, in every cluster."""
        along = by_group(columns, whole.q, clusters, count)
        fitted = dummies * by_group(columns, dummies, cell, len(cells))[cell, :, 0].T
        return fitted + [
            np.einsum("ik,ki->i", own[clusters], whole.q) for own in along.swapaxes(0, 1)
        ]

    term = whole.q[projector.n_kept :]
    stretched = term.copy()
    for power in range(1, 300):
        fitted = hat(term)
        # What H_cc leaves as it is has no residual to go with, and so need not converge.
        if np.linalg.norm(term - fitted) < 1e-10:
            break
        term = fitted * (1 - 0.5 / power)
        stretched += term
    own = by_group(stretched, stretched - hat(stretched), clusters, count)
    values = by_group(stretched, whole.residuals[None], clusters, count)[:, :, 0]
    scores = Scores(values, own, by_group(stretched, whole.q, clusters, count))
    q = len(stretched)
    if count * q > _FEW_SCORES:
        return scores
    by_cell = by_group(stretched, dummies, cell, len(cells))[:, :, 0]
    places = np.repeat(cells // count, q), ((cells % count)[:, None] * q + np.arange(q)).ravel()
    loadings = csr_array((by_cell.ravel(), places), (rows.groups.n_levels, count * q))
    return scores._replace(crossed=(loadings.T @ loadings).toarray())
