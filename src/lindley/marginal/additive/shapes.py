"""The tests of every term's line and curve, from one expansion of the model with them all."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lindley.checks import Array
from lindley.linear.nested import NestedFit
from lindley.marginal.additive.evidence import Evidence, Submodel, Test
from lindley.marginal.additive.expanded import Expanded
from lindley.marginal.additive.likelihood import Likelihoods
from lindley.marginal.additive.problem import Problem

if TYPE_CHECKING:
    from lindley.marginal.additive.convergence import Method


class Shape(NamedTuple):
    """A term whose smooth has a `place` in the problem, if it has one, and whose line has a `fit`.

    `free` has the orthonormal directions that the line adds, among the problem's linear columns
    and y's residual, and then that residual.
    """

    place: int | None
    fit: NestedFit
    free: Array

    @classmethod
    def of(cls, problem: Problem, place: int | None, fit: NestedFit) -> Shape:
        every, kept = problem.fit.kept, len(fit.kept)
        reduced = problem.design.root.reduce([*every, *fit.kept], len(every)).matrix
        added = np.linalg.qr(reduced[: len(every), len(every) :], mode="complete")[0][:, kept:]
        free = np.zeros((len(every) + 1, added.shape[1] + 1))
        free[:-1, :-1], free[-1, -1] = added, 1.0
        return cls(place, fit, free)


def weigh_shapes(
    shapes: Sequence[Shape], method: Method, model: Expanded, start: Array
) -> Evidence:
    """For each shape in turn, the test of its line and then that of its smooth, if any."""
    from lindley.marginal.additive.shared_draws import SharedEvidence

    if SharedEvidence.serves(method, model, shapes):
        return SharedEvidence(shapes, method, model, start)
    problem, every = model.problem, range(len(model.expansions))
    curves = Likelihoods(problem.fit, problem.prior, model.n).absent
    full, tests = Submodel(method, model, model.ridge, every, curves, start), []
    assert full.variances is not None
    for shape in shapes:
        ridge, others = model.ridge_beyond(shape.free), [j for j in every if j != shape.place]
        line, centre = Likelihoods(shape.fit, problem.prior, model.n), full.variances.centre
        present = Submodel(method, model, ridge, others, line.tested, centre)
        tests.append(Test(present, Submodel(method, model, ridge, others, line.absent, centre)))
        if shape.place is not None:
            tests.append(Test(full, Submodel(method, model, model.ridge, others, curves, centre)))
    return Evidence(method, full, tests)
