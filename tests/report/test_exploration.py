"""One small exploration, from the table to the page in a browser."""

import json
import re
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mlpjax as mj
from mlpjax.report import landscape as figures
from mlpjax.report.landscape import pages

pytestmark = pytest.mark.slow

TARGET = "</script><b>$y$"
SMALL = {"hidden": 2, "runs": 12, "rounds": 2, "steps": 400, "methods": "gradient_flow"}


@pytest.fixture(scope="module")
def table():
    x = np.linspace(-2, 2, 16)
    return pd.DataFrame({"x": x, TARGET: np.sin(4.5 * x + 0.4) + 0.2 * x})


@pytest.fixture(scope="module")
def study(table):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mlpjax.studies.exploration.plan.LARGEST_MAP", 7)
        return mj.explore(table, **SMALL, proof_file=True)


@pytest.fixture(scope="module")
def report(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exploration")
    mj.save(study, folder)
    return mj.write_report(mj.load(folder), folder)


def test_every_listed_point_is_critical_by_finite_differences(study, table):
    x, y = ((column - column.mean()) / column.std() for column in table.to_numpy().T)

    def loss(w):
        return (
            np.mean((np.tanh(np.outer(x, w[2:4]) + w[:2]) @ w[5:] + w[4] - y) ** 2) + 1e-3 * w @ w
        )

    assert len(study.atlas.minima) > 1 and study.atlas.saddles
    for point in study.atlas.census:
        w = np.concatenate([layer[n].ravel() for layer in point.params for n in sorted(layer)])
        assert loss(w) == pytest.approx(point.loss, rel=1e-12)
        assert max(abs(loss(w + h) - loss(w - h)) for h in 1e-6 * np.eye(7)) < 1e-14
    losses = [point.loss for point in study.atlas.census]
    assert np.diff(losses).min() > 1e-10  # symmetric copies are listed once


def test_the_points_are_proved_and_the_script_in_the_folder_proves_them_again(study, report):
    atlas = study.atlas
    for point in (*atlas.minima, *atlas.saddles, *atlas.census):
        assert point.proof.proved and point.proof.index == point.index
    assert {point["proof"] for point in study.summary()["points"]} == {"proved"}
    points = json.loads((report.parent / "proofs" / "points.json").read_text("utf-8"))["points"]
    assert sorted(point["index"] for point in points) == sorted(p.index for p in atlas.census)
    command = [sys.executable, "proofs/check_proofs.py", "proofs/points.json"]
    assert subprocess.run(command, cwd=report.parent, capture_output=True).returncode == 0


def test_by_default_the_points_are_proved_but_the_folder_holds_no_rows(
    study, table, tmp_path, monkeypatch
):
    monkeypatch.setattr("mlpjax.studies.exploration.plan.LARGEST_MAP", 7)
    monkeypatch.setattr("mlpjax.report.page.Paper.picture", lambda *arguments: "")
    plain = mj.explore(table, **SMALL | {"rounds": 0})
    assert plain.proofs is None and plain.atlas.minima[0].proof.proved
    mj.save(plain, tmp_path)
    assert "--proof-file" in mj.write_report(plain, tmp_path).read_text("utf-8")
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    for value in (json.loads(study.proofs)["y"][3][0], float(table[TARGET][3])):
        forms = (repr(value)[:10].encode(), repr(value)[:10].encode("utf-32-le"))
        assert not any(form in stored for form in (*forms, np.float64(value).tobytes()))
    assert not (tmp_path / "proofs").exists()


def test_a_proof_file_that_the_user_has_edited_is_kept(study, tmp_path, monkeypatch):
    monkeypatch.setattr("mlpjax.report.page.Paper.picture", lambda *arguments: "")
    mine = mj.write_report(study, tmp_path).parent / "proofs" / "check_proofs.py"
    mine.write_text("# mine")
    mj.write_report(study, tmp_path)
    assert mine.read_text() == "# mine" and mine.with_suffix(".new.py").exists()


def test_symmetric_copies_share_a_basin(study):
    losses = np.array([minimum.loss for minimum in study.atlas.minima])
    ends, runs = study.basins["gradient_flow"].ends, study.descents["gradient_flow"]
    assert (runs.status == "converged").all()
    np.testing.assert_allclose(losses[ends], runs.loss, rtol=1e-9)
    kernels = runs.params[0]["kernel"][ends == np.bincount(ends).argmax()]
    assert np.ptp(kernels, axis=0).max() > 1  # the same basin, with weights far apart


def test_the_summary_is_json_and_survives_storage(study, report):
    summary = json.loads(json.dumps(study.summary(), allow_nan=False))
    assert mj.load(report.parent).summary() == summary
    assert summary["data"]["rows"] == 16
    assert {"kind", "loss", "index", "count"} <= set(summary["points"][0])
    assert f"{len(summary['minima'])} distinct minima" in summary["finding"][0]


def test_the_graph_puts_minima_and_merges_at_their_losses(study):
    ax = figures.plot_disconnectivity(Figure().subplots(), study.atlas)
    drawn = {m: [line.get_ydata()[0] for line in ax.lines if line.get_marker() == m] for m in "ov"}
    assert drawn["o"] == [minimum.loss for minimum in study.atlas.minima]
    assert drawn["v"] == [study.atlas.saddles[s].loss for s, _, _ in study.atlas.merges()]


def test_a_studys_pictures_draw_on_the_axes_that_they_are_given_and_return_them(study):
    view = study.views["principal"]
    shadow = view.shadows["gradient_flow"]
    subjects = {
        "barrier": study.barriers[0],
        "basin_map": study.maps["gradient_flow"],
        "basin_shares": study.basins,
        "density": study.centre.estimate,
        "disconnectivity": study.atlas,
        "loss_against_index": study.atlas.census,
        "sharpness": study.sharpness["gradient_flow"],
        "slice": view.grid,
        "spectrum": study.centre.verdict,
    } | dict.fromkeys(["off_plane", "shadow", "shadow_losses"], shadow)
    for name, subject in subjects.items():
        ax = Figure().subplots()
        assert getattr(figures, f"plot_{name}")(ax, subject) is ax
        assert ax.has_data()


def test_the_loss_changes_along_both_axes_of_the_eigenvector_plane(study):
    loss = study.views["eigen"].grid.loss
    middle = len(loss) // 2
    assert 1 < np.ptp(loss[middle]) / np.ptp(loss[:, middle]) <= 4


def test_the_surface_turns_and_reads_out_the_stored_loss(study, report, open_report):
    page = open_report(report)
    assert TARGET in page.inner_text(".lead") and page.locator("b").count() == 0
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 9
    page.select_option("#plane", label="Softest and sharpest directions")
    canvas = page.locator("#surface")
    canvas.hover()
    loss, a, b = map(float, re.findall(r"-?\d[\d.e+-]*", page.inner_text("#readout")))
    grid = study.views["eigen"].grid
    i, j = (np.abs(ticks - c).argmin() for ticks, c in zip(grid.ticks, (a, b), strict=True))
    assert loss == pytest.approx(grid.loss[i, j], rel=1e-4)

    def outline():  # with the pointer off the surface, so that its mark does not count
        canvas.hover(position={"x": 2, "y": 2})
        return canvas.evaluate("canvas => canvas.toDataURL()")

    before = outline()
    assert outline() == before
    page.mouse.down()
    canvas.hover(position={"x": 120, "y": 30})
    page.mouse.up()
    assert outline() != before


def test_without_a_census_the_report_says_what_it_left_out(table, tmp_path):
    study = mj.explore(table, **SMALL, census=False)
    assert study.atlas is None and study.summary()["points"] == []
    assert study.barriers and set(study.views) >= {"random", "eigen", "principal"}
    page = mj.write_report(study, tmp_path).read_text("utf-8")
    assert "Left out, as asked: the census" in page
    assert study.transition.connected and study.transition.barrier < study.barriers[0].heights[0]
    assert "an upper bound on their barrier" in page and "A chain of saddles" in page


def test_a_spectrum_is_marked_by_the_verdicts_counts_whatever_the_units():
    def valley(w):  # flat along a line of the first two parameters, and very soft in the third
        return 1 + (0.1 * w[0] + 0.3 * w[1]) ** 2 - 1e-14 * w[2] ** 2

    verdict = mj.diagnose(mj.objective(valley), np.zeros(3))
    ax = figures.plot_spectrum(Figure().subplots(), verdict)
    ranks = {
        line.get_label(): list(line.get_xdata()) for line in ax.lines if line.get_marker() == "o"
    }
    assert ranks == {"negative": [1], "counted as zero": [2], "positive": [3]}


@pytest.mark.parametrize(("last", "scale"), [(0, "log"), (-1, "linear")])
def test_losses_get_a_log_axis_only_if_none_is_negative(last, scale):
    curves = dict.fromkeys(["loss", "sharpness", "smallest_eigenvalue"], np.array([1.0, last]))
    study = Mock(sharpness={"sgd": curves | {"step": np.arange(2)}}, descents=["sgd"])
    pages._draw_sharpness(study, figure := Figure(layout="constrained"))
    assert figure.axes[0].get_yscale() == scale
