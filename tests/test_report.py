import csv
import json
import shutil

import numpy as np
import pytest
from helpers import fit_tiny, stop_at_rename
from playwright.sync_api import sync_playwright
from scipy import stats

from pdabench.report.page import Table

HOSTILE = "=cmd<img src=x onerror=alert(1)>$\\frac_&%"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    root = tmp_path_factory.mktemp("runs")
    for side, seeds in (("forced", (0, 1, 2, 3)), ("latent", (1, 2, 3))):
        for seed in seeds:
            fit_tiny(
                root / f"{side}{seed}", model__decomposition=side, seed=seed, trainer__max_epochs=4
            )
    fit_tiny(root / "other-rate", model__lr=0.02, trainer__max_epochs=4)
    fit_tiny(root / "deeper", data__m=4, trainer__max_epochs=4)
    fit_tiny(root / HOSTILE, model__backbone="transformer_encoder", model__phases=["lm"])
    stop_at_rename(root / "unfinished", 9, seed=9)
    for name in ("copy", "zerrissen", "zfuture"):
        shutil.copytree(root / "forced0", root / "more" / name)
    (root / "more/zerrissen/result.json").write_text(
        '{"format": 1, "config": {}, "test": {}, "baseline": {}}'
    )
    (root / "more/zfuture/run.json").write_text('{"format": 9}')
    return root


def test_the_numbers_equal_scipys_and_unlike_runs_stay_apart(cli, runs, tmp_path):
    assert (
        cli("report", runs, runs / "forced1", "--out", "page.html", "--export", "files").status == 0
    )
    with (tmp_path / "files/metrics.csv").open(encoding="utf-8-sig") as file:
        rows = [row for row in csv.DictReader(file) if row["metric"] == "perplexity"]
    assert [(r["forced_seeds"], r["latent_seeds"], r["sees_future"]) for r in rows] == [
        ("4", "3", "False"),
        ("1", "0", "False"),
        ("1", "0", "True"),
        ("1", "0", "False"),
    ]
    assert [row["settings"] for row in rows[:2]] == ["lr=0.01", "lr=0.02"] and rows[1][
        "forced_ci95"
    ] == ""

    def scores(side):
        return [
            json.loads(p.read_text())["test"]["perplexity"]
            for p in sorted(runs.glob(f"{side}?/result.json"))
        ]

    forced, latent = scores("forced"), scores("latent")
    for name, test in (
        ("forced", stats.ttest_1samp(forced, 0)),
        ("difference", stats.ttest_rel(latent, forced[1:])),
    ):
        low, high = test.confidence_interval()
        assert float(rows[0][f"{name}_mean"]) == pytest.approx(np.mean([low, high]))
        assert float(rows[0][f"{name}_ci95"]) == pytest.approx((high - low) / 2)
    assert int(rows[0]["forced_parameters"]) < int(rows[0]["latent_parameters"])
    for name in ("comparison", "curves_1", "against_m", "slots_1"):
        assert (tmp_path / "files" / f"{name}.pdf").read_bytes().startswith(b"%PDF")


def test_users_text_stays_text_in_csv_and_latex():
    files = Table("t", ["name"], [[HOSTILE], ["[1]"]]).files()
    assert files["t.csv"].decode("utf-8-sig").splitlines()[1] == f"'{HOSTILE}"
    latex = files["t.tex"].decode()
    assert r"\textgreater{}\$\textbackslash{}frac\_\&\% \\" in latex and r"{[}1{]} \\" in latex


def test_a_report_overwrites_only_its_own_kind(cli, runs, tmp_path):
    (tmp_path / "thesis.html").write_text("mine")
    assert cli("report", runs / "deeper", "--out", "thesis.html").status == 2
    assert (tmp_path / "thesis.html").read_text() == "mine"
    assert [cli("report", runs / "unfinished", "--out", "page.html").status for _ in range(2)] == [
        0,
        0,
    ]
    assert "no such folder" in cli("report", "nowhere", "--out", "page.html").err


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_the_page_works_offline_in_chromium(cli, runs, tmp_path):
    assert cli("report", runs, "--out", "page.html").status == 0
    quiet = [
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--disable-quic",
    ]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"),
            args=[*quiet, "--host-resolver-rules=MAP * ~NOTFOUND"],
        )
        page, events = browser.new_page(offline=True), []
        page.on(
            "request",
            lambda r: (
                r.url.startswith(("data:", page.url))
                or r.is_navigation_request()
                or events.append(r.url)
            ),
        )
        for kind in ("dialog", "pageerror", "console"):
            page.on(kind, lambda event: events.append(event))
        page.goto((tmp_path / "page.html").as_uri())
        assert page.locator("h2").first.inner_text() == "Forced against latent"
        first, single = (
            page.locator("#comparison tbody tr").nth(row).inner_text() for row in (0, 1)
        )
        assert first.count("±") == 3 and "±" not in single
        widths = page.eval_on_selector_all(
            "img", "images => images.map(image => image.naturalWidth)"
        )
        assert len(widths) == 11 and min(widths) > 300
        page.get_by_text("Every run").click()
        assert HOSTILE in page.locator("#runs").inner_text()
        left_out = page.locator("#left_out").inner_text()
        for cause in (
            "unfinished; epochs so far: 1",
            "not counted again",
            "result.json is damaged",
            "newer pdabench",
        ):
            assert cause in left_out
        with page.expect_download() as download:
            page.get_by_text("comparison.tex").click()
        assert r"\begin{tabular}" in download.value.path().read_text()
        assert page.locator("mark").count() > 0 and not events
