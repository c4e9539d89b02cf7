"""Whether one model lies within another, and why some columns add nothing to it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NoReturn

import numpy as np

from lindley.checks import Array
from lindley.design import INTERCEPT, Design, Model, Term
from lindley.linear.nested import combinations, constant_first, outside, redundant_columns
from lindley.linear.root import CONSTANT, Root
from lindley.marginal.targets import Coefficients
from lindley.words import shortened


def _unspanned(root: Root, model: list[int], columns: list[int]) -> list[int]:
    return outside(root, constant_first(root, model), columns)


def is_nested(design: Design, larger: Model, smaller: Model) -> bool:
    """Whether the larger model's columns span the smaller's."""
    return not _unspanned(design.root, larger.columns, smaller.columns)


def require_nested(
    design: Design, larger: Model, smaller: Model, roles: tuple[str, str] = ("full", "null")
) -> None:
    if larger.holds(smaller) and not smaller.smooths:
        return
    against_null = roles[1] == "null"
    opening = f"the {roles[1]} model is not nested in the {roles[0]} model, which"
    if lacking := [smooth for smooth in smaller.smooths if smooth not in larger.smooths]:
        swapped = against_null and set(larger.smooths) < set(smaller.smooths)
        remedy = "the models may be swapped" if swapped else "add it there, with the same domain"
        raise ValueError(f"{opening} lacks s({lacking[0].name}); {remedy}")
    stray = _unspanned(design.root, larger.columns, smaller.columns)
    if not stray:
        return
    if against_null and is_nested(design, smaller, larger):
        raise ValueError(
            "the models are swapped: the full model is nested in the null; give the larger first"
        )
    remedy = "add it there, or give base=, a model nested in both"
    raise ValueError(
        f"{opening} does not span {listing(design, stray)}; "
        + (remedy if against_null else "take that out of base")
    )


def drops_whole_columns(root: Root, full: Model, null: Model) -> bool:
    """Whether the null is the full model with some coefficients set to zero."""
    if full.holds(null):
        return True
    beyond = set(_unspanned(root, null.columns, full.columns))
    return not _unspanned(root, [c for c in full.columns if c not in beyond], null.columns)


def listing(design: Design, columns: Sequence[int]) -> str:
    """A few columns' names, for a message."""
    return shortened(list(dict.fromkeys(design.names[column] for column in columns)))


def redundant_names(design: Design, model: list[int], redundant: list[int]) -> list[str]:
    """The names of a model's redundant columns, which may be dummies of an absorbed factor."""
    absorbed = design.root.absorbed
    stand_ins = range(0) if absorbed is None else absorbed.columns
    # The first stand-in is the constant, which is redundant just as a reference level is.
    expected = stand_ins[:1] if design.coding and design.coding.has_reference_level else ()
    if all(column in expected for column in redundant if column in stand_ins):
        return [design.names[column] for column in redundant if column not in stand_ins]
    spare = set(redundant)
    basis = [column for column in model if column not in spare]
    coefficients = Coefficients.of(design, [], basis, redundant)
    return coefficients.take(coefficients.is_redundant).names(design)


def absorbers(design: Design, model: list[int], spanned: list[int]) -> list[list[int]]:
    """For each of some columns, those of a model that make it up, the constant aside."""
    root, model = design.root, constant_first(design.root, model)
    spare = set(redundant_columns(root, model))
    basis = [column for column in model if column not in spare]
    # Without a constant, a column's level has to be accounted for as well as its variation.
    sizes = _spreads(root) if CONSTANT in basis else _sizes(root)
    shares = np.abs(combinations(root, basis, spanned)) * sizes[basis, None]
    varies = set(outside(root, [CONSTANT] if CONSTANT in basis else [], spanned))
    return [
        np.array(basis)[share > 1e-4 * sizes[column]].tolist() if column in varies else []
        for column, share in zip(spanned, shares.T)
    ]


def may_be_lost(design: Design, columns: list[int]) -> bool:
    """Whether a dependence among some columns may be a product's rounding, far from zero."""
    spreads, sizes = _spreads(design.root)[columns], _sizes(design.root)[columns]
    far = ((spreads > 0) & (spreads < 0.01 * sizes)).any()
    return bool(far) and any(term.is_product for term in design.terms_of(columns))


def why_redundant(design: Design, model: list[int], spanned: list[int]) -> str:
    """In words, the terms of a model that absorb each term of some columns which it spans."""
    causes: dict[Term, list[int]] = {}
    # A message has room for few terms, however many there are.
    for column, by in zip(spanned, absorbers(design, model, spanned[:200])):
        causes.setdefault(design.terms_of([column])[0], []).extend(by)
    reasons = []
    for term, by in causes.items():
        names = [other.name for other in design.terms_of(by) if other != INTERCEPT]
        reason = f"absorbed by {shortened(names)}" if names else "constant"
        if may_be_lost(design, [*term.columns, *by]):
            reason += " to within rounding (try centring its inputs, which are far from zero)"
        reasons.append(f"{term.name} is {reason}")
    return "; ".join(reasons[:4]) + ("; and so on" if len(reasons) > 4 else "")


def refuse_empty_test(design: Design, full: Model, null: Model) -> NoReturn:
    """Raise the error for two models that span the same space."""
    added = full.columns_beyond(null)
    if not added:
        raise ValueError("nothing is left to test: the two models have the same columns")
    if CONSTANT in added:
        for term in null.terms:
            if term.n_levels and not outside(design.root, list(term.columns), [CONSTANT]):
                raise ValueError(
                    f"nothing is left to test: {term.name} spans the intercept, as a factor has a "
                    "column for every level in a model without one"
                )
    why = why_redundant(design, null.columns, added)
    if design.response is not None and design.response.n_idle:
        why += ", among the rows that are still at risk at the first event"
    raise ValueError(f"nothing is left to test: {why}")


def _spreads(root: Root) -> Array:
    """The length of each column about its mean."""
    return np.linalg.norm(root.r[1:], axis=0)


def _sizes(root: Root) -> Array:
    """The length of each column about zero."""
    return np.hypot(_spreads(root), root.r[0] + root.r[0, 0] * root.shift)
