"""Fail if gcc left a hot loop scalar, which costs a factor of five and changes no result.

Usage: check_vectorised.py BUILD_DIR LOG [BYTES], for a build with -fopt-info-vec-optimized.
BYTES is the width of the widest vectors: 64 on x86-64, and 16 on Arm.
"""

import platform
import re
import sys
from pathlib import Path

SOURCES = Path(__file__).parent.parent / "pyx"
# For each module, something from the first lines of each loop that must be vectorised.
HOT = {
    "evidence.pyx": [
        "q * vlog(nodes.u[j])",
        "*= vexp(log_weight[j])",
        "_rising(s, p, i, x)",
        "from_bits(bits_of(2.0)",
        "max(most, values[i])",
        "moment = (alpha + at)",
        "once = _squared(",
        "fit[j] = m * (top",
        "height[j] *= vexp(",
        "folded[16 * i + j]",
        "moment = p.q[i] + (s.beta + j)",
    ],
    "root.pyx": ["sa += pivot[i] * a[i]", "a[i] -= sa * pivot[i]"],
    "residuals.pyx": [
        "z[i] = z[i] * scale",
        "null_residual = ",
        "has_residual = 1.0 if",
        "w, x = columns[i]",
        "a, b = share[i] * own[i]",
    ],
    "kalman.pyx": ["surprise = value - expected", "precision[lane] = 1.0", "memory = carry"],
    "series.pyx": ["rise[k] * x[first + i]", "rise[k] * at[i]"],
    "enumeration.pyx": [
        "vexp(-fabs(within - without))",
        "length = sqrt(",
        "(_uniform(chosen[i])) >",
    ],
    "sampler.pyx": [
        "vexp(-0.5 * fabs(odds[term]))",
        "row[j] -= factor * along[j]",
        "change[term] * scale - 1.0",
        "w[slot] * a[j]",
        "scale * u[j] * u[j]",
        "changed += (squares[j]",
        "is_other[term] = (ranks",
    ],
    "models.pyx": ["rho = row[j] * scale[i]"],
    "scan.pyx": [
        "_shifted(x[i], code, x_shift",
        "value = staged[i * CHUNK + lane]",
        "out[j] = x[j] - shifts[j]",
        "a0, a1, square = a0 + x[i]",
        "least[i], greatest[i]",
    ],
    "tilt.pyx": ["first += a[i] * b[i]", "present[i] = 1.0", "u[i] *= unit", "left = e[i] - along"],
    "slopes.pyx": ["squares[j] = _regress(", "sound += _regress("],
    "genotypes.pyx": ["value, shift = x[i], shifts[", "totals[lane] += (a[lane]"],
    "variance_screen.pyx": ["u[i] -= a * q[i] + b", "square = u[i] * u[i]", "left = e[i] - along"],
    "grouped.pyx": ["value = x[i] * unit", "has_residual = 1.0 if", "total += w[i] * a[i]"],
    "profiles.pyx": ["value = row[j] - ", "ratio[lane] = weight[lane]"],
    "shapes.pyx": ["total[row][lane] -= left[", "value = row[j] - ", "ratio[lane] = weight[lane]"],
    "semiseparable.pyx": ["sums[j] = (sums[j]", "sums[c] = (sums[c]", "decay[j] = vexp("],
    "splines.pyx": ["first[i] = _four_splines("],
    "kolmogorov.pyx": ["out[i] = _log_bound(t[i]"],
    "distances.pyx": ["vexpm1("],
    "mixed.pyx": [
        "total[row][lane] +=",
        "total[row][other][lane] +=",
        "total[lane] += a[",
        "vlog(spread[i])",
    ],
    "newton.pyx": [
        "odds = vexp(-fabs(eta[i]))",
        "log_ratio = min(eta[i]",
        "sums[lane] += a[block",
        "sums[0][lane] += a[i]",
        "sums[i][j][lane] += ",
        "out[i] += ((factors[j]",
    ],
    "cumulants.pyx": [
        "sums[0][lane] += a[t]",
        "square = tile[",
        "left, move = tile[",
        "low[lane] = x if",
    ],
    "variances.pyx": ["grown[i] = vlog1p("],
}
# NEON cannot multiply 64-bit integers.
NOT_ON_ARM = {"(_uniform(chosen[i])) >"}


def vectorised_loops(build, log, width):
    """Each (module, its loop's first lines) that the log says took the widest vectors."""
    origins = {}
    for path, line in re.findall(rf"(\S+\.pyx\.c):(\d+):\d+: .*loop vectorized using {width}", log):
        if path not in origins:
            origins[path], origin = [], ("Cython's own code", 0)
            for text in (build / path).read_text("utf-8").splitlines():
                found = re.match(r'\s*/\* ".*?(\w+\.p[yx][xd])":(\d+)', text)
                origin = found.groups() if found else origin
                origins[path].append(origin)
        name, start = origins[path][int(line) - 1]
        if (SOURCES / name).exists():
            lines = (SOURCES / name).read_text("utf-8").splitlines()
            yield Path(path).stem, "\n".join(lines[int(start) : int(start) + 4])


if __name__ == "__main__":
    width = sys.argv[3] if sys.argv[3:] else 64 if platform.machine() == "x86_64" else 16
    loops = set(vectorised_loops(Path(sys.argv[1]), Path(sys.argv[2]).read_text("utf-8"), width))
    scalar = [
        f"{name}: {text}"
        for name, texts in HOT.items()
        for text in texts
        if not any(name == file and text in body for file, body in loops)
        and not (int(width) == 16 and text in NOT_ON_ARM)
    ]
    if scalar:
        sys.exit("These loops are no longer vectorised:\n" + "\n".join(scalar))
    print(f"All {sum(map(len, HOT.values()))} hot loops are vectorised.")
