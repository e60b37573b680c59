"""A study's files for a paper: what they hold, and whose files a redraw may replace."""

import csv
import io
import itertools
import shutil
import subprocess
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from matplotlib.figure import Figure

import mlpjax as mj
from mlpjax.base import files
from mlpjax.cli import terminal
from mlpjax.report import style
from mlpjax.report.folder import replace_files
from mlpjax.report.tables import Cell, Grid, as_csv, as_latex, exact, tally
from mlpjax.surrogate.report.figures import plot_residuals

NAMES = ["=1+1", r"[a] 50% $\x{ & #_^~}$", "*β--<b>|", "-2+3"]


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    """A survey with negative losses and a metric, whose names are all markup of some kind."""
    problem = mj.objective(lambda w: ((w - 1) ** 2).sum() - 3)
    task = mj.Task(problem, lambda key: np.zeros(2), lambda w: abs(w[0] - 1), name="../@$^$")
    methods = dict.fromkeys(NAMES[1:], "lbfgs") | {NAMES[0]: mj.optim.lbfgs()}
    study = mj.compare([task], methods=methods, runs=4, trials=2, work=30)
    return study.summary(), mj.write_report(study, tmp_path_factory.mktemp("paper")).parent


def contents(folder):
    return {f"{p.parent.name}/{p.name}": p.read_bytes() for p in folder.glob("*/*")}


@pytest.mark.slow
def test_csv_has_the_numbers_of_the_summary(drawn):
    summary, folder = drawn
    with (folder / "tables" / "01-task-results.csv").open(encoding="utf-8") as file:
        rows = {row["method"]: row for row in csv.DictReader(file)}
    assert set(rows) == {"'=1+1", *NAMES[1:3], "'-2+3"}
    for name, method in summary["tables"][0]["methods"].items():
        row = rows.get(name) or rows[f"'{name}"]
        assert float(row["training loss"]) == method["train_loss"] < 0
        assert [float(row[f"metric: {end}"]) for end in ("low", "high")] == method["intervals"][
            "metric"
        ]


def test_csv_gives_each_value_a_column():
    rows = [
        ["a", exact(-1 / 3), tally({"budget": 2})],
        ["b", exact(None), tally({"stalled": 1})],
    ]
    assert list(csv.reader(io.StringIO(as_csv(Grid(["method", "@x", "ends"], rows))))) == [
        ["method", "'@x", "ends: budget", "ends: stalled"],
        ["a", "-0.3333333333333333", "2", ""],
        ["b", "", "", "1"],
    ]


def test_latex_escapes_text_and_typesets_numbers():
    cell = Cell("-1.5e-07", {"": -1.5e-7}, "1e+10 to ∞", best=True)
    text = as_latex(Grid(["method", "loss"], [[r"[1e-05] a_b \input", cell]] * 41))
    assert (
        r"{[}1e-05{]} a\_b \textbackslash{}input & \textbf{\boldmath $-$1.5$\cdot10^{-7}$}" in text
    )
    assert r"1$\cdot10^{10}$ to $\infty$" in text
    assert "The first 40 of 41 rows." in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_every_table_and_figure(drawn, tmp_path):
    folder = shutil.copytree(drawn[1], tmp_path / "study")
    parts = [rf"\input{{tables/{p.name}}}" for p in folder.glob("tables/*.tex")]
    parts += [
        rf"\includegraphics[width=\linewidth]{{figures/{p.name}}}" for p in folder.glob("figures/*")
    ]
    assert len(parts) == 8 + 6
    body = "".join(f"\\noindent{part}\n\n" for part in parts)
    (folder / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-1000:]
    assert b"Overfull" not in done.stdout


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_names_with_mathematics_and_accents(tmp_path):
    names = ["Adam, β₂ ≥ 0.9, λ ≈ 10⁻⁴", "Λ−√∇", "cafe\N{COMBINING ACUTE ACCENT}"]
    table = as_latex(Grid(["method"], [[name] for name in names]))
    assert r"$\beta$$_2$ $\ge$ 0.9" in table
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{table}\end{{document}}",
        "utf-8",
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-1000:]


def test_a_redraw_removes_its_stale_files_and_keeps_the_users(tmp_path):
    replace_files(tmp_path, dict.fromkeys(["tables/a.tex", "tables/b.tex", "figures/c.pdf"], b"1"))
    (tmp_path / "tables/a.tex").write_bytes(b"edited")
    (tmp_path / "tables/mine.tex").write_bytes(b"mine")
    shutil.copy(tmp_path / "figures/c.pdf", tmp_path / "figures/copy.pdf")
    theirs = {"tables/a.tex": b"edited", "tables/mine.tex": b"mine", "figures/copy.pdf": b"1"}
    for content in (b"2", b"3"):
        replace_files(tmp_path, dict.fromkeys(["tables/a.tex", "tables/b.tex"], content))
        assert contents(tmp_path) == theirs | {"tables/a.new.tex": content, "tables/b.tex": content}
    replace_files(tmp_path, {})
    assert contents(tmp_path) == theirs


@pytest.mark.parametrize("writes", range(4))
def test_a_redraw_that_is_cut_short_leaves_nothing_unknown(tmp_path, monkeypatch, writes):
    replace_files(tmp_path, dict.fromkeys(["tables/a.tex", "tables/b.tex"], b"1"))
    with monkeypatch.context() as patch:
        patch.setattr(files.os, "fsync", Mock(side_effect=[None] * writes + [OSError("full")]))
        with pytest.raises(OSError, match="full"):
            replace_files(tmp_path, dict.fromkeys(["tables/a.tex", "tables/c.tex"], b"2"))
    replace_files(tmp_path, {"tables/a.tex": b"3"})
    assert contents(tmp_path) == {"tables/a.tex": b"3"}


@pytest.mark.parametrize("top", [style.HUGE, 1e300])
def test_a_log_axis_holds_a_diverging_loss_without_overflow(top):
    ax = Figure().subplots()
    ax.plot([1e-300, top])
    style.log_axis(ax, "y")
    assert 0.99 * top < ax.get_ylim()[1] < np.inf


@pytest.mark.parametrize(
    "limits", [(1.0001, 1.0004), (0.2, 1.3), (0.003, 0.09), (2e-9, 7e-8), (0.5, 3e4), (1e-32, 10)]
)
def test_log_labels_are_true_and_do_not_touch(limits):
    ax = Figure(figsize=(2.6, 2)).subplots()
    ax.set_xlim(limits)
    style.log_axis(ax, "x")
    labels = [t for t in ax.get_xticklabels() if limits[0] <= t.get_position()[0] <= limits[1]]
    assert len(labels) >= 2
    for label in labels:
        text = label.get_text().replace(",", "").replace("·10", "e")
        if text[-1] in "⁰¹²³⁴⁵⁶⁷⁸⁹" and "e" not in text:
            text = "1e" + text[2:]
        shown = float(text.translate(str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")))
        assert shown == pytest.approx(label.get_position()[0], rel=1e-9, abs=0)
    boxes = [label.get_window_extent() for label in labels]
    assert all(left.x1 + 2 < right.x0 for left, right in itertools.pairwise(boxes))


@pytest.mark.parametrize("columns", [7, 30])
def test_the_terminal_breaks_no_word(columns, capsys):
    ends = "12 not_stationary, 4 minimum"
    terminal.show_table(
        ["method", *["test RMSE, stopped"] * columns, "end points"],
        [["saddle_free_newton", *["0.0001234"] * columns, ends]],
    )
    out = capsys.readouterr().out
    assert out.split().count("0.0001234") == columns
    assert {"saddle_free_newton", *ends.split()} <= set(out.split())
    assert max(map(len, out.splitlines())) <= 130


def test_a_page_of_the_users_is_not_replaced_unasked(tmp_path):
    study = mj.load(Path(__file__).parents[1] / "released/version_1/regression.npz")
    (page := tmp_path / "report.html").write_text("mine")
    with pytest.raises(mj.InputError, match="no report of mlpjax's"):
        mj.write_report(study, tmp_path)
    assert page.read_text() == "mine"
    mj.write_report(study, tmp_path, overwrite=True)
    assert mj.write_report(study, tmp_path).read_text("utf-8").startswith("<!DOCTYPE html>")


def test_a_models_figures_go_on_the_axes_given():
    model = mj.load(Path(__file__).parents[1] / "released/version_1/regression.npz")
    ax, held = Figure().subplots(), model.assessment
    assert plot_residuals(ax, model, held) is ax
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), held.residuals[0][1])
