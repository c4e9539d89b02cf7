import inspect
import io
import json
import re
import subprocess
import sys

import pandas as pd
import pytest

import lindley
from lindley.cli import main
from lindley.reference import linear as reference

CLEAN = """y,x,site,day,size
1.5,0.25,Süd,2024-01-05,1200
2.25,1.5,far north,2024-01-09,3400
2.5,,Süd,2024-02-01,2100
4.75,2.5,far north,2024-02-03,1800
3.5,3.75,Süd,2024-02-20,5600
6.5,4.5,far north,2024-03-01,1100
5.25,5.5,Süd,2024-03-09,4300
8.5,6.25,far north,2024-04-11,2500
7.5,7.5,Süd,2024-04-12,3900
"""
MODELS = ("y ~ x + site + day + size", "y ~ site")
TABLE = pd.read_csv(io.StringIO(CLEAN), parse_dates=["day"])
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands": EUROPEAN.replace("1200", "1 200"),
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "empty rows": CLEAN.replace("\n3.5", "\n\n,,,,\n   \n3.5") + "\n\n",
    "spaces": CLEAN.replace(",", ", "),
    "quotes after spaces": CLEAN.replace(",far north", ', "far north"'),
    "quoted": TABLE.to_csv(quoting=1),
    "title": "Yields, by site\n" + CLEAN,
    "padded title": "y,,,,\n,,,,\n" + CLEAN,
    "title over semicolons": "Yields, 2024\n\n" + EUROPEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "no-break space": CLEAN.replace("far north", "far\xa0north", 1),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
}


def strict(text):
    return json.loads(text, parse_constant=lambda word: pytest.fail(f"{word} is not JSON"))


@pytest.fixture
def run(tmp_path, capsys):
    """Run a command on a file's content, and give its JSON or its one line of error."""

    def run(content, *arguments, command="compare"):
        path = tmp_path / "data [1].csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        status = main([command, str(path), *arguments, "--json"])
        out, error = capsys.readouterr()
        assert (status, bool(out), error.count("\n")) in [(0, True, 0), (2, False, 1)]
        return error or strict(out)

    return run


def assert_is_clean_result(found):
    right = lindley.compare(*MODELS, TABLE)
    assert isinstance(found, dict), found
    assert (found["n"], found["n_dropped"], found["k"]) == (8, 1, 5)
    assert [found["log_bf10"], *found["coef"]] == pytest.approx([right.log_bf10, *right.coef])


@pytest.mark.parametrize("form", SAME)
def test_everyday_forms_read_like_the_clean_file(run, form):
    assert_is_clean_result(run(SAME[form], *MODELS))


def test_parquet_reads_like_the_clean_file(run):
    assert_is_clean_result(run(TABLE.to_parquet(), *MODELS))


def test_decimal_commas_in_every_column_are_not_separators(run):
    found = run("y;x\n1,5;0,5\n2,5;1,25\n2,75;3,5\n4,5;3,75\n", "y ~ .", "y ~ 1")
    right = reference.compare([1.5, 2.5, 2.75, 4.5], [[0.5, 1.25, 3.5, 3.75]], [[1] * 4])
    assert found["log_bf10"] == pytest.approx(right)


@pytest.mark.parametrize(
    ("content", "option", "value"),
    [
        (CLEAN.replace("1200", '"1,200"'), "--decimal", "."),
        (EUROPEAN.replace("1200", "1.200"), "--decimal", ","),
        (CLEAN.encode("cp1252"), "--encoding", "cp1252"),
        (CLEAN.encode("utf-16"), "--encoding", "utf-16"),
        ("y,x,site,day,size,notes\n" + CLEAN, "--skip", "1"),
    ],
    ids=["comma", "point", "cp1252", "utf-16", "two headers"],
)
def test_what_is_ambiguous_names_the_option_that_settles_it(run, content, option, value):
    assert option in run(content, *MODELS)
    assert_is_clean_result(run(content, *MODELS, option, value))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("2.5,,", "2.5,"), "at line 4"),
        ("Title\n" + CLEAN.replace("2.5,,", "2,5,,"), "at line 5"),
        (CLEAN + "Total,31.75,,,25900\n", "total"),
        (EUROPEAN.replace("3,75", "#DIV/0!"), "row 5 is '#DIV/0!'"),
        (CLEAN.replace("size", "x"), "more than one column named 'x'"),
        (CLEAN.replace("site", "Site"), "did you mean 'Site'"),
        (CLEAN.splitlines()[0], "no rows"),
        ("", "empty"),
        (b"PK\x03\x04\xff", "workbook"),
        (b"PAR1", "damaged Parquet"),
    ],
    ids=lambda value: value[-20:],
)
def test_faulty_file_gets_its_cause(run, content, message):
    assert message in run(content, "y ~ x + site + day", "y ~ 1")


def test_cell_far_below_the_sampled_rows_is_not_lost(run):
    rows = "".join(f"{i % 7}.5,{i % 11}\n" for i in range(25_000))
    assert "row 25001 is 'oops'" in run(f"y,x\n{rows}1.5,oops\n", "y ~ x", "y ~ 1")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--prior", "flat"], "'intrinsic'"),
        (["--encoding", "klingon"], "--encoding"),
        (["--skip", "-1"], "--skip"),
        (["--frobnicate"], "--help"),
    ],
)
def test_bad_option_is_one_line(run, options, message):
    assert message in run(CLEAN, *MODELS, *options)


def test_options_reach_the_comparison(run):
    found = run(CLEAN, "y ~ x", "y ~ site", "--base", "y ~ 1", "--weights", "size", "--prior", "g")
    right = lindley.compare("y ~ x", "y ~ site", TABLE, base="y ~ 1", weights="size", prior="g")
    assert (found["log_bf10"], found["prior"]) == (pytest.approx(right.log_bf10), "g")


def test_infinite_evidence_is_a_string_in_json(run):
    assert run("x,y\n1,2\n2,4\n3,6\n4,8\n5,10\n", "y ~ x", "y ~ 1")["log_bf10"] == "inf"


@pytest.mark.parametrize(
    ("command", "field"), [("select", "inclusion"), ("nonlinearity", "log_bf_linear")]
)
def test_other_commands_print_their_fields_and_save_a_plot(run, tmp_path, command, field):
    found = run(EUROPEAN, "y ~ x + site", "--plot", str(tmp_path / "out.png"), command=command)
    right = getattr(getattr(lindley, command)("y ~ x + site", TABLE), field)
    assert found[field] == pytest.approx(right)
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_report_is_the_results_paragraph_and_then_its_cautions(capsys, tmp_path):
    table, path = {"x": [1.0, 2, 3, 5], "y": [2.0, 4, 6, 10]}, tmp_path / "exact.csv"
    path.write_text("x,y\n1,2\n2,4\n3,6\n5,10\n")
    found = lindley.compare("y ~ x", "y ~ 1", table)
    assert main(["compare", str(path), "y ~ x", "y ~ 1", "--report"]) == 0
    report, caution, *_ = capsys.readouterr().out.strip().split("\n\n")
    assert (report, caution) == (found.report(), f"Caution: {found.cautions[0]}")
    assert main(["compare", str(path), "y ~ x", "y ~ 1", "--report", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["report"] == found.report()


def test_missing_file_is_named(capsys, tmp_path):
    assert main(["compare", str(tmp_path / "absent.csv"), *MODELS]) == 2
    assert "absent.csv: No such file" in capsys.readouterr().err


def test_module_reads_standard_input():
    command = [sys.executable, "-m", "lindley", "compare", "-", *MODELS, "--json"]
    done = subprocess.run(command, input=CLEAN.encode(), capture_output=True, check=True)
    assert_is_clean_result(strict(done.stdout))


def test_a_term_to_test_takes_the_place_of_the_null(run):
    assert_is_clean_result(run(CLEAN, MODELS[0], "--test", "x", "--test", "day + size"))
    assert "either a NULL formula or --test" in run(CLEAN, MODELS[0])


@pytest.mark.parametrize("start", ["2024-01-10", "2024-03-30"])
@pytest.mark.parametrize("form", ["to_csv", "to_parquet"])
def test_times_in_a_file_keep_their_own_hours(run, rng, form, start):
    """The second stretch of time has two offsets, as the clocks change."""
    times = pd.date_range(start, periods=60, freq="53min", tz="Europe/Zurich")
    table = pd.DataFrame({"t": times, "y": rng.normal(size=60)}).drop(index=3)
    early, days = table.t.dt.hour < 6, (table.t - times[0]) / pd.Timedelta("1D")
    table.loc[7, "t"], early = None, early.where(table.index != 7)
    found = run(getattr(table, form)(), "y ~ t + I(t.dt.hour < 6)", "y ~ t")
    right = reference.compare(table.y, [early.astype(float)], [[1] * 59, days])
    assert found["log_bf10"] == pytest.approx(right)


def test_parquet_keeps_the_order_of_levels_and_leaves_out_an_unnamed_index(run):
    sizes = pd.Categorical(["low", "high", "mid"] * 3, ["low", "mid", "high"], ordered=True)
    table = TABLE[["y"]].assign(o=sizes).set_axis([4, 9, 1, 7, 3, 0, 8, 2, 6])
    assert run(table.to_parquet(), "y ~ .", "y ~ 1")["tested"] == ["o[T.mid]", "o[T.high]"]


def test_control_characters_do_not_reach_the_terminal(run):
    assert "\x1b" not in run("y,x\x1b[2J\n1,2\n", "y ~ q", "y ~ 1")


def test_the_noise_options_and_an_unused_date_column_reach_the_comparison(tmp_path, capsys, rng):
    table = pd.DataFrame(rng.normal(size=(120, 2)).cumsum(axis=0), columns=["x", "y"])
    table["firm"], table["when"] = table.index // 6, pd.date_range("2024-01-01", periods=120)
    table.to_csv(tmp_path / "d.csv", index=False)
    table.to_parquet(tmp_path / "d.parquet")
    for name, options, noise in [
        ("d.csv", {}, "serial"),
        ("d.parquet", {}, "serial"),
        ("d.csv", {"time": "when"}, "serial"),
        ("d.csv", {"cluster": "firm"}, "clustered"),
        ("d.csv", {"noise": "iid"}, "iid"),
    ]:
        flags = [f"--{option}={value}" for option, value in options.items()]
        assert main(["compare", str(tmp_path / name), "y ~ x", "y ~ 1", "--json", *flags]) == 0
        found = json.loads(capsys.readouterr().out)
        right = lindley.compare("y ~ x", "y ~ 1", table, **options)
        assert (found["noise"], found["log_bf10"]) == (noise, pytest.approx(right.log_bf10))
        assert found["log_bf10_iid"] == pytest.approx(right.log_bf10_iid)


@pytest.mark.parametrize("command", ["compare", "anova", "nonlinearity", "select"])
def test_every_keyword_of_a_job_is_an_option_of_its_command(command, capsys):
    # Any that has no meaning on a command line belongs here.
    meaningless = set()
    with pytest.raises(SystemExit):
        main([command, "--help"])
    options = re.findall(r"(?:^  |, )--([a-z-]+)", capsys.readouterr().out, re.MULTILINE)
    parameters = inspect.signature(getattr(lindley, command)).parameters.values()
    keywords = {own.name for own in parameters if own.kind is own.KEYWORD_ONLY}
    assert keywords - {own.replace("-", "_") for own in options} == meaningless


def test_priors_are_written_as_in_python(run):
    options = {"prior": "ZellnerSiow(0.5)", "smooth": "SeriesPrior(smoothness=2, basis='haar')"}
    priors = {"prior": lindley.ZellnerSiow(0.5), "smooth": lindley.SeriesPrior(2, basis="haar")}
    models, given = ("y ~ s(x)", "y ~ 1"), [f"--{name}={own}" for name, own in options.items()]
    found = run(CLEAN, *models, *given, "--no-progress")
    assert found["log_bf10"] == pytest.approx(lindley.compare(*models, TABLE, **priors).log_bf10)
    found = run(CLEAN, "y ~ x + size", "--model-prior", "BetaBinomial(1, 9)", command="select")
    assert found["prior_inclusion"] == pytest.approx([0.1, 0.1])
    for text, cause in (("Smooth(2)", "one of"), ("SeriesPrior(a)", "numbers"), ("x", "Series")):
        assert cause in run(CLEAN, *models, "--smooth", text)
