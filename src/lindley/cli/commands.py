"""The subcommands and their options."""

from __future__ import annotations

import argparse
import ast
import io
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

import lindley
from lindley.cli.output import as_json, as_report
from lindley.display.canvas import pyplot
from lindley.families.request import NAMES, FamilyRequest
from lindley.noise.request import KINDS, NoiseRequest
from lindley.priors import NAMED, as_prior
from lindley.words import printable

# The options whose columns hold labels.
_LABELS = ("cluster", "subject", "by")
_PRIORS = (
    *("Intrinsic", "GPrior", "ZellnerSiow", "HyperG", "HyperGN", "Robust", "BIC"),
    *("SeriesPrior", "SievePrior", "Bernoulli", "BetaBinomial", "Hierarchical"),
)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")


def _prior(text: str) -> object:
    """A prior's name as it is, or the object of a call such as SeriesPrior(smoothness=2)."""
    if "(" not in text:
        return text
    try:
        call = ast.parse(text.strip(), mode="eval").body
        if not isinstance(call, ast.Call) or ast.unparse(call.func) not in _PRIORS:
            raise ValueError(f"it must be one of {', '.join(_PRIORS)}")
        values = map(ast.literal_eval, call.args)
        named = {str(own.arg): ast.literal_eval(own.value) for own in call.keywords}
        return getattr(lindley, ast.unparse(call.func))(*values, **named)
    except (SyntaxError, TypeError, ValueError) as error:
        cause = "its arguments must be numbers or quoted text" if "<ast." in str(error) else error
        raise argparse.ArgumentTypeError(f"{text} is no prior: {cause}") from None


def _parser() -> argparse.ArgumentParser:
    shared = _Parser(add_help=False)
    shared.add_argument(
        "file",
        metavar="FILE",
        help="text, Excel, SPSS, Stata, Parquet or Feather; - for standard input",
    )
    shared.add_argument("--noise", default="auto", metavar="NAME", help=", ".join(KINDS))
    shared.add_argument("--json", action="store_true", help="print one JSON object")
    shared.add_argument("--report", action="store_true", help="print a paragraph for a paper")
    shared.add_argument("--plot", metavar="OUT.png", help="also save the result's plot")
    shared.add_argument(
        "--progress", action=argparse.BooleanOptionalAction, help="of long work, on a terminal"
    )
    reading = shared.add_argument_group("reading the file")
    reading.add_argument("--decimal", choices=[".", ","], metavar="MARK", help="a point or a comma")
    reading.add_argument("--encoding", default="utf-8-sig", metavar="NAME", help="if not UTF-8")
    reading.add_argument("--skip", type=int, metavar="N", help="the lines above the header")
    reading.add_argument("--dates", choices=["dmy", "mdy", "ymd"], help="if they leave it in doubt")
    reading.add_argument(
        "--missing", action="append", default=[], metavar="CODE", help="such as -999"
    )
    reading.add_argument("--sheet", metavar="NAME", help="of a workbook")
    reading.add_argument("--codes", action="store_true", help="SPSS's or Stata's, not their labels")
    reading.add_argument(
        "--as-is",
        action="store_true",
        help="take what looks like a total, a code or a slip as data",
    )

    regression = _Parser(add_help=False)
    regression.add_argument(
        "--prior",
        type=_prior,
        metavar="PRIOR",
        help=f"{', '.join(NAMED)}, or as 'ZellnerSiow(0.5)'",
    )
    regression.add_argument(
        "--smooth", type=_prior, metavar="PRIOR", help="on curves, as 'SeriesPrior(smoothness=2)'"
    )
    regression.add_argument("--weights", metavar="COLUMN", help="precision weights")
    regression.add_argument(
        "--cluster", metavar="COLUMN", help="rows that share it may be dependent"
    )
    regression.add_argument("--time", metavar="COLUMN", help="the order of a series")

    parser = _Parser(prog="lindley", description="Exact Bayes factors for regression models.")
    parser.add_argument("--version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        parents = [shared] if name == "anova" else [shared, regression]
        return commands.add_parser(name, parents=parents, help=summary, description=summary)

    compare = command("compare", "the evidence for a full model against a null")
    compare.add_argument("full", metavar="FULL", help="a formula, such as 'y ~ a + b'")
    compare.add_argument("null", nargs="?", metavar="NULL", help="a smaller one, such as 'y ~ a'")
    compare.add_argument("--test", action="append", metavar="TERM", help="leave it out for NULL")
    compare.add_argument("--base", metavar="FORMULA", help="a model nested in both")
    compare.add_argument("--by", action="append", metavar="COLUMN", help="compare within groups")
    compare.add_argument("--random-prior", metavar="NAME", help="half-cauchy or inverse-gamma")
    anova = command("anova", "the evidence for each term of a factorial design")
    anova.add_argument("formula", metavar="FORMULA", help="such as 'y ~ a * C(b)'")
    anova.add_argument("--subject", metavar="COLUMN", help="for repeated measures")
    anova.add_argument("--means", metavar="FACTOR", help="also the means of a, or of a:b")
    anova.add_argument("--pairwise", metavar="FACTOR", help="also compare each two of its levels")
    for kind, value in (("fixed", "0.5"), ("random", "1"), ("covariate", "0.354")):
        anova.add_argument(
            f"--{kind}-scale", type=float, metavar="R", help=f"of the prior ({value})"
        )
    shapes = command("nonlinearity", "whether each numeric term is absent, linear or curved")
    shapes.add_argument("formula", metavar="FORMULA", help="such as 'y ~ a + b + C(g)'")
    select = command("select", "which terms belong in the model")
    select.add_argument("formula", metavar="FORMULA", help="the largest model, such as 'y ~ .'")
    for job in (compare, select):
        job.add_argument("--family", metavar="NAME", help=", ".join(NAMES))
        job.add_argument("--threads", type=int, metavar="N", help="the most to use")
        job.add_argument("--counts", metavar="COLUMN", help="how many times each row occurs")
    select.add_argument("--kept", action="append", metavar="TERM", help="a term in every model")
    select.add_argument(
        "--model-prior",
        type=_prior,
        metavar="PRIOR",
        help="auto, hierarchical, beta-binomial, uniform, or as 'BetaBinomial(1, 9)'",
    )
    select.add_argument("--max-size", type=int, metavar="N", help="the most free terms")
    select.add_argument("--method", metavar="NAME", help="auto, enumerate or sample")
    select.add_argument("--tolerance", type=float, metavar="ERROR", help="of sampling (0.005)")
    select.add_argument("--max-steps", type=int, metavar="N", help="of sampling")
    select.add_argument("--top", type=int, metavar="N", help="the best models to keep")
    select.add_argument(
        "--seed", "--rng", dest="rng", type=int, default=0, metavar="N", help="of sampling (0)"
    )
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the program, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # An ASCII locale is one that nobody set, which Python too takes as UTF-8 by default.
        encoding = "utf-8" if sys.stdout.encoding == "ascii" else None
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    try:
        print(_run(vars(_parser().parse_args(arguments))))
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader, such as head, has all that it wants.
        return 0
    except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
        message = str(error) or "out of memory"
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}"
        print("lindley: error:", printable(" ".join(message.splitlines())), file=sys.stderr)
        return 2
    return 0


def _answer(_command: str, **_options: object) -> Any:
    """A formula can use its caller's variables, so these have names that no column would."""
    return getattr(lindley, _command)(**_options)


def _run(options: dict[str, Any]) -> str:
    if options.pop("version"):
        return f"lindley {lindley.__version__}"
    command = options.pop("command")
    if command is None:
        raise ValueError(
            "give a command: compare, anova, nonlinearity or select; see lindley --help"
        )
    from lindley.cli.files import read_table
    from lindley.cli.request import Reading

    path, plot = options.pop("file"), options.pop("plot")
    wants_json, wants_report = options.pop("json"), options.pop("report")
    reading = {name: options.pop(name) for name in Reading._fields[2:]}
    options = {name: value for name, value in options.items() if value is not None}
    # What can be checked without the file is checked before it is read.
    as_prior(options.get("prior", "intrinsic"))
    FamilyRequest.of(options.get("family"))
    NoiseRequest.of(options["noise"], options.get("cluster"), options.get("time"))
    try:
        "".encode(reading["encoding"])
    except LookupError:
        raise ValueError(
            f"--encoding {reading['encoding']} is unknown; common ones are cp1252 and utf-16"
        ) from None
    if (reading["skip"] or 0) < 0:
        raise ValueError(f"--skip is {reading['skip']}, but it must be 0 or more")
    if command == "compare" and ("null" in options) == ("test" in options):
        raise ValueError("give either a NULL formula or --test TERM; see lindley compare --help")
    if plot:
        pyplot().switch_backend("agg")
    lines = [options.get(name, "") for name in ("full", "null", "base", "formula")]
    for role in ("weights", "counts", "cluster", "time", "subject"):
        if role in options:
            lines.append(f"{'C' if role in _LABELS else 'I'}(`{options[role]}`)")
    lines += [f"C(`{name}`)" for name in options.get("by", ())]
    formulas = "\n".join(line.replace("\n", " ") for line in lines)
    factors = {name: options.pop(name) for name in ("means", "pairwise") if name in options}
    table = read_table(path, Reading(formulas, command == "anova", **reading))
    result = _answer(command, data=table, **options)
    tables: dict[str, Any] = {
        name: getattr(result, name)(factor) for name, factor in factors.items()
    }
    if plot:
        tables.get("means", result).plot()
        pyplot().savefig(plot, dpi=150)
    if wants_json:
        return as_json(result, tables, wants_report)
    if wants_report:
        return as_report([result, *tables.values()])
    return "\n\n".join(map(repr, [result, *tables.values()]))
