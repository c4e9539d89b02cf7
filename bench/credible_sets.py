"""How often credible sets hold a causal variant, over simulated loci with strong LD.

Usage: credible_sets.py [LOCI]. Each locus has 600 people, 300 variants and one to three effects.
"""

import sys

import numpy as np

import lindley


def genotypes(rng, n, p, founders=12, switch=0.01, mutation=0.002):
    """Each haplotype is a mosaic of a few founders, so that neighbours are near or exact copies."""
    # In a block of ten variants the founders differ in only a few patterns.
    patterns = rng.random((founders, p // 10 + 1, 3)) < rng.uniform(0.15, 0.5, (p // 10 + 1, 3))
    alleles = patterns[:, np.arange(p) // 10, rng.integers(3, size=p)]
    segment = np.cumsum(rng.random((2 * n, p)) < switch, axis=1)
    source = np.take_along_axis(rng.integers(founders, size=(2 * n, p + 1)), segment, axis=1)
    haplotypes = alleles[source, np.arange(p)] ^ (rng.random((2 * n, p)) < mutation)
    x = haplotypes[:n] + haplotypes[n:].astype(float)
    return x[:, x.std(axis=0) > 0.2]


def trait(rng, x, effects, explained):
    """An outcome, of whose variance the causal variants explain this share, and those variants."""
    causal = rng.choice(x.shape[1], effects, replace=False)
    mean = x[:, causal] @ (rng.normal(size=effects) / x[:, causal].std(axis=0))
    return mean + mean.std() * np.sqrt(1 / explained - 1) * rng.normal(size=len(x)), causal


def main(loci):
    rng, levels = np.random.default_rng(0), (0.8, 0.95, 0.99)
    rows, effects = {level: [] for level in levels}, 0
    for locus in range(loci):
        x = genotypes(rng, 600, 300)
        y, causal = trait(rng, x, 1 + locus % 3, rng.choice([0.05, 0.1, 0.2, 0.4]))
        result = lindley.arrays.select(y, x, rng=locus, progress=False)
        truth, effects = {f"x{j}" for j in causal}, effects + len(causal)
        for level in levels:
            for found in result.credible_sets(level):
                rows[level].append(
                    (len(truth & {*found.terms}), found.probability, len(found.terms))
                )
    print("| coverage | sets | claimed | hold a causal variant | effects found | median size |")
    print("| ---: | ---: | ---: | ---: | ---: | ---: |")
    for level, own in rows.items():
        held, claimed, size = np.array(own).T
        share = np.mean(held > 0)
        error = np.sqrt(share * (1 - share) / len(held))
        print(
            f"| {level} | {len(held)} | {claimed.mean():.3f} | {share:.3f} ± {error:.3f} "
            f"| {held.sum() / effects:.0%} | {np.median(size):g} |"
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 600)
