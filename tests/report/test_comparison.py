"""A small comparison from end to end: fairness, storage, the command line, and the page."""

import dataclasses
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import jax
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import mlpjax as mj
from mlpjax.base import archive
from mlpjax.cli.outputs import LOCK
from mlpjax.report.comparison import plot_final_figures, tables
from mlpjax.studies.comparison import races
from tests.repeats import assert_repeats

HOSTILE = "<img src=x onerror=alert(1)> $y_1$ [bold]"
TERMS = {"hidden": 3, "methods": "sgd,lm", "runs": 12, "replicates": 6, "trials": 3, "work": 150}
FLAGS = [f"--{name}={value}" for name, value in TERMS.items()]


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    x = np.random.default_rng(0).normal(size=(40, 2))
    frame = pd.DataFrame({"a": x[:, 0], "b": x[:, 1], HOSTILE: np.tanh(x[:, 0] - 2 * x[:, 1])})
    frame.to_csv(path := tmp_path_factory.mktemp("tables") / "curve.csv", index=False)
    return path


@pytest.fixture(scope="module")
def study(table):
    return mj.compare(table, **TERMS)


def assert_same_runs(one, other):
    for name, entry in one.entries.items():
        assert [t.trials for t in entry.tunings] == [t.trials for t in other.entries[name].tunings]
        assert_repeats(entry.params, other.entries[name].params)
        assert_repeats(entry.history["loss"], other.entries[name].history["loss"])


@pytest.mark.slow
def test_methods_get_the_same_starts_work_and_trials(study):
    sgd, lm = study.entries.values()
    np.testing.assert_allclose(sgd.history["loss"][:, 0], lm.history["loss"][:, 0], rtol=1e-12)
    assert len(np.unique(sgd.history["loss"][:, 0])) == 12
    assert len(sgd.trials) == len(lm.trials) == 3
    assert np.all((sgd.work > 149) & (sgd.work <= 150 + 1e-6))
    assert np.all(lm.work <= 150)


def test_the_figures_match_numpy(study, table):
    splits = [mj.data.split(mj.data.read(table), replicate << 32) for replicate in range(6)]
    entry = study.entries["lm"]

    def misses(run, part):
        first, last = jax.tree.map(lambda leaf: leaf[run], entry.params)
        x, y = getattr(splits[run % 6], part)
        return np.mean(
            (np.tanh(x @ first["kernel"] + first["bias"]) @ last["kernel"] + last["bias"] - y) ** 2
        )

    train, test = ([misses(run, part) for run in range(12)] for part in ("train", "test"))
    penalty = 1e-4 * sum(np.sum(w.reshape(12, -1) ** 2, 1) for w in jax.tree.leaves(entry.params))
    summary = study.summary()
    lm = summary["methods"]["lm"]
    assert lm["train_loss"] == pytest.approx(np.median(train + penalty))
    assert lm["data_loss"] == pytest.approx(np.median(train))
    assert (
        f"{1 - lm['data_loss'] / lm['train_loss']:.0%} is the weight penalty"
        in summary["finding"][0]
    )
    assert lm["test_loss"] == pytest.approx(np.median(test))
    scales = np.ravel([splits[run % 6].encoding.target_scale for run in range(12)])
    assert lm["test_error"] == pytest.approx(np.median(np.sqrt(test) * scales))
    assert sum(lm["statuses"].values()) == sum(lm["verdicts"].values()) == lm["runs"] == 12


def test_the_finding_names_a_clear_winner(study):
    summary = study.summary()
    assert summary["leaders"]["optimiser"] == ["lm"]
    assert summary["finding"][0].startswith("A Newton-type method wins here")


def test_the_finding_says_when_there_is_no_difference(study):
    entries = {
        name: dataclasses.replace(study.entries["lm"], family=entry.family)
        for name, entry in study.entries.items()
    }
    twins = dataclasses.replace(study, entries=entries)
    assert twins.summary()["finding"][0].startswith("There is no clear difference")


def test_losses_that_are_all_zero_are_reported_as_zero():
    scale = races.Scale(0.0, races.TINY, np.zeros(1), np.zeros(1))
    assert scale.targets(0.9) == scale.loss(scale.positive(0)) == 0


def test_the_finding_says_when_no_metric_is_finite(study):
    entries = {
        name: dataclasses.replace(entry, metric=np.full(len(entry.loss), np.inf))
        for name, entry in study.entries.items()
    }
    assert "no finite metric" in dataclasses.replace(study, entries=entries).summary()["finding"][0]


def test_the_settings_table_gives_the_steps_of_the_settings_that_it_shows(study):
    entry = study.entries["sgd"]
    sizes = [1, 28, 28, 4, 28, 4]
    tunings = [
        dataclasses.replace(tuning, trials=[{"batch_size": size, "score": 1.0}] * 3)
        for tuning, size in zip(entry.tunings, sizes, strict=True)
    ]
    steps = np.tile(4200 // np.array(sizes), 2)
    entries = {"sgd": dataclasses.replace(entry, tunings=tunings, steps=steps)}
    (row,) = tables.details(dataclasses.replace(study, entries=entries).summary()).rows
    assert list(map(str, row[1:4])) == ["batch size 28", "3", "150"]


def test_the_test_rows_change_nothing_but_the_test_error(study, table):
    frame, parts = pd.read_csv(table), mj.data.split(mj.data.read(table), 0)
    test_targets = parts.test.y.ravel() * parts.encoding.target_scale + parts.encoding.target_mean
    held = np.isclose(frame[HOSTILE].to_numpy()[:, None], test_targets, atol=1e-12).any(axis=1)
    frame = pd.read_csv(table, dtype=str)
    frame[held] = [[str(5.5 + i), "7.25", str(-9.5 - i)] for i in range(held.sum())]
    frame.to_csv(changed := table.with_name("changed.csv"), index=False)
    other = mj.compare(changed, **TERMS)
    for name, entry in study.entries.items():  # they are the first replicate's test rows
        assert entry.trials == other.entries[name].trials
        np.testing.assert_array_equal(entry.loss[::6], other.entries[name].loss[::6])
    assert np.all(other.entries["lm"].test_loss[::6] > 10 * study.entries["lm"].test_loss[::6])


def test_tuning_on_validation_scores_other_losses(study, table):
    other = mj.compare(table, **TERMS | {"methods": "lm", "tune_on": "validation"})
    mine, theirs = (
        {t["damping"]: t["score"] for t in s.entries["lm"].trials} for s in (other, study)
    )
    assert mine.keys() == theirs.keys()
    assert not set(mine.values()) & set(theirs.values())


@pytest.mark.slow
def test_the_command_writes_a_study_that_reopens_and_repeats(
    command, table, study, tmp_path, request
):
    code, out, err = command("compare", table, *FLAGS, "--json", "--out", "first")
    found = json.loads(out)
    assert code == 0
    assert "Computing on" in err
    assert found["data"]["target"] == HOSTILE
    assert found["methods"]["lm"]["train_loss"] == study.summary()["methods"]["lm"]["train_loss"]
    assert sorted(os.listdir("first")) == [
        ".report-files",
        "figures",
        "report.html",
        "result.npz",
        "study.toml",
        "tables",
    ]
    assert mj.load("first").summary() | {"report": found["report"]} == found

    page = (tmp_path / "first" / "report.html").read_text()
    os.remove("first/report.html")
    assert command("report", "first")[0] == 0
    assert (tmp_path / "first" / "report.html").read_text() == page

    request.getfixturevalue("undrawn")
    code, _, err = command("compare", table, *FLAGS, "--out", "first")
    assert (code, "--overwrite" in err) == (2, True)
    code, out, _ = command("compare", "first/study.toml")
    assert code == 0
    assert HOSTILE in out
    assert_same_runs(study, mj.load(next((tmp_path / "results").iterdir())))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["compare", "absent.csv"], "absent.csv"),
        (["compare", "iris", "--target", "colour"], "colour"),
        (["compare", "iris", "--methods", "adam,lion"], "lion"),
        (["compare", "iris", "--methods", "lm+adam"], "chain"),
        (["compare", "iris", "--hidden", "8,x"], "hidden"),
        (["compare", "iris", "--hidden", "60,60", "--methods", "lm"], "dense Hessian"),
        (["compare", "iris", "--runs", "0"], "runs"),
        (["compare", "iris", "--l2", "-1"], "l2"),
        (["compare", "absent.toml"], "absent.toml"),
        (["report", "."], "result.npz"),
    ],
)
def test_a_mistake_gives_one_sentence_and_leaves_nothing(command, arguments, cause):
    code, out, err = command(*arguments)
    assert (code, out) == (2, "")
    assert cause in err.splitlines()[-1]
    assert os.listdir() == []


def test_a_large_net_shrinks_the_default_methods_at_once():
    heard = []

    def listen(name, share):
        heard.append(name)
        if name == "lbfgs":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mj.compare("iris", hidden=[60, 60], progress=listen)
    assert "left out: damped_newton, saddle_free_newton, lm" in heard[-7]
    assert heard[-5:] == ["sgd", "momentum", "nesterov", "adam", "lbfgs"]


def test_two_commands_cannot_write_one_folder(command, table, tmp_path):
    with filelock.FileLock(tmp_path / "busy" / LOCK):
        code, _, err = command("compare", table, "--out", "busy")
    assert (code, "Another command" in err) == (2, True)


@pytest.mark.slow
def test_a_full_disk_at_every_write_loses_nothing(study, table, tmp_path, monkeypatch):
    sync, written = os.fsync, []

    def fail_after_one(descriptor):
        if written:
            raise OSError(errno.ENOSPC, "No space left on device")
        written.append(sync(descriptor))

    monkeypatch.setattr(archive.os, "fsync", fail_after_one)
    for attempt in range(200):  # noqa: B007
        written.clear()
        try:
            resumed = mj.compare(table, **TERMS, checkpoint=tmp_path)
            break
        except OSError:
            continue
    assert attempt >= 8
    assert_same_runs(study, resumed)
    with pytest.raises(mj.InputError, match="runs was 12, not 11"):
        mj.compare(table, **TERMS | {"runs": 11}, checkpoint=tmp_path)


@pytest.mark.slow
def test_a_command_cut_at_any_write_or_removal_resumes(command, table, monkeypatch, undrawn):
    arguments = ["compare", table, *FLAGS, "--methods=sgd", "--trials=1", "--replicates=2", "--out"]
    cuts = []

    def after_a_copy(function):  # a kill leaves the folder just as it is
        def call(*given, **options):
            cuts.append(shutil.copytree("whole", f"cut{len(cuts)}"))
            return function(*given, **options)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", after_a_copy(os.fsync))
        patch.setattr(type(table), "replace", after_a_copy(type(table).replace))
        patch.setattr(os, "unlink", after_a_copy(os.unlink))
        assert command(*arguments, "whole")[0] == 0
    states = {frozenset(f.relative_to(cut) for f in Path(cut).rglob("*")): cut for cut in cuts}
    assert len(states) >= 10
    for files, cut in states.items():
        if Path("result.npz") in files:  # another study must never take over a result
            assert command(*arguments, cut, "--seed=1")[0] == 2
        if Path("report.html") not in files or Path(".checkpoints/pieces-0/origin.npz") in files:
            assert command(*arguments, cut)[0] == 0
        assert_same_runs(mj.load("whole"), mj.load(cut))


def test_another_commands_checkpoints_are_refused(command, table):
    def interrupt(name, share):
        if share is not None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        mj.compare(table, **TERMS, checkpoint="busy/.checkpoints", progress=interrupt)
    code, _, err = command("explore", table, "--out", "busy")
    assert (code, "another study" in err) == (2, True)


@pytest.mark.parametrize("piece", ["origin", "round-1-0", "final-0"])
def test_a_damaged_piece_is_computed_again(table, tmp_path, piece):
    terms = TERMS | {"methods": "sgd", "trials": 1, "checkpoint": tmp_path}
    whole = mj.compare(table, **terms)
    path = tmp_path / "pieces-0" / f"{piece}.npz"
    path.write_bytes(path.read_bytes()[:300])
    assert_same_runs(whole, mj.compare(table, **terms))
    assert mj.load(path)


def test_a_file_is_drawn_beside_itself(command, study, tmp_path, undrawn):
    (tmp_path / "report.html").write_text("another study's")
    assert command("report", mj.save(study, "second.npz"))[0] == 0
    assert (tmp_path / "report.html").read_text() == "another study's"
    assert (tmp_path / "second.report.html").read_text().startswith("a page")


def test_a_chain_competes_as_one_method(study, table):
    chained = mj.compare(table, **TERMS | {"methods": "sgd+scg", "runs": 6, "trials": 1})
    entry = chained.entries["sgd+scg"]
    assert entry.chosen["handover"] == 10
    np.testing.assert_array_equal(entry.history["work"][:, :11], [range(11)] * 6)
    assert (entry.history["work"][:, 11] > 12).all()
    assert chained.summary()["methods"]["sgd+scg"]["family"] == "first-order"


@pytest.mark.slow
def test_a_killed_command_resumes(command, study, table, tmp_path, undrawn):
    arguments = ["compare", str(table), *FLAGS, "--out", "cut"]
    settings = {"JAX_COMPILATION_CACHE_DIR": ""}
    process = subprocess.Popen(
        [sys.executable, "-m", "mlpjax", *arguments], env=os.environ | settings
    )
    while process.poll() is None and len(list(tmp_path.glob("cut/.checkpoints/**/*.npz"))) < 3:
        time.sleep(0.01)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert command(*arguments)[0] == 0
    assert_same_runs(study, mj.load("cut"))


def test_the_page_works_offline_and_keeps_text_as_text(study, tmp_path, open_report):
    page = open_report(mj.write_report(study, tmp_path))
    assert page.locator(".finding p").first.inner_text() == study.summary()["finding"][0]
    assert HOSTILE in page.locator(".lead").inner_text()
    widths = page.locator("img").evaluate_all("images => images.map(i => i.naturalWidth)")
    assert len(widths) == 5
    assert min(widths) > 500
    page.set_viewport_size({"width": 1024, "height": 800})
    assert page.locator(".scroll").evaluate_all(
        "all => all.every(t => t.scrollWidth <= t.clientWidth)"
    )
    race = page.locator("details").first
    assert not race.locator("table").is_visible()
    race.locator("summary").click()
    assert race.locator("tbody tr").count() == 2


@pytest.mark.slow
def test_several_tables_give_a_performance_profile(study, table, tmp_path, open_report):
    frame = pd.read_csv(table)
    frame[HOSTILE] = np.where(frame["a"] * frame["b"] > 0, "$cat$", "dog")
    survey = mj.load(mj.save(mj.compare([table, frame], **TERMS), tmp_path / "survey.npz"))
    assert_same_runs(study, survey.comparisons[0])
    ratios = races.performance_ratios(survey)
    least = np.minimum(*ratios.values())
    assert least.shape == (12,)
    assert set(least) <= {1.0, np.inf}
    summary = survey.summary()
    assert summary["profile"]["lm"]["2"] == np.mean(ratios["lm"] <= 2)
    assert summary["tables"][1]["error_measure"] == "error rate"
    page = open_report(mj.write_report(survey, tmp_path))
    assert page.locator(".finding").count() == 3


def test_help_imports_nothing_heavy():
    script = "import sys, mlpjax.cli.main; print({'jax', 'numpy', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_a_wild_run_is_shown_without_squeezing_the_others(study):
    name, entry = next(iter(study.entries.items()))
    wild = dataclasses.replace(entry, loss=np.append(1e12, entry.loss[1:]))
    study = dataclasses.replace(study, entries=study.entries | {name: wild})
    ax = plot_final_figures(Figure().subplots(), study, "excess")
    assert ax.get_xlim()[1] < 1e3
    assert sum(len(line.get_xdata()) for line in ax.lines if line.get_marker() == ">") >= 1
    dots = sum(len(line.get_xdata()) for line in ax.lines if line.get_marker() in ("o", "<", ">"))
    assert dots == sum(len(entry.loss) for entry in study.entries.values())
