import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from sonn_tune.model.metrics import compute_metric
from sonn_tune.model.model import Model
from sonn_tune.model.network import Head, Network
from sonn_tune.model.schema import Feature
from sonn_tune.report.page import render_report
from sonn_tune.report.scores import score_models
from sonn_tune.search.trials import TrialRecord
from tests.export.cases import build_power_law
from tests.random_models import SPECIAL_NAMES, TASKS, build_schema, build_special_name_schema
from tests.report.synthetic_reports import build_power_law_report, build_report_data

COMMON_CHART_TITLES = {"Learning curves of all trials", "Dev and validation error"}
COMMON_CHART_TITLES |= {"Error against model size", "Trials by size"}
PHONE_OPTIONS = {"viewport": {"width": 400, "height": 800}, "has_touch": True, "is_mobile": True}
# JavaScript that returns the text of each element that overflows its container horizontally.
LIST_OVERFLOWING_TEXT = """
[...document.querySelectorAll("td, .bars span, .equations p, .chart text, .main-svg")]
  .filter(element => {
    const [bounds, outer] = [element, element.closest(".chart, .grid > *, section")]
      .map(node => node.getBoundingClientRect());
    return bounds.width && (bounds.left < outer.left - 1 || bounds.right > outer.right + 1);
  }).map(element => element.textContent)"""
# JavaScript that returns the tick labels that touch their neighbor, unless they are rotated.
LIST_COLLIDING_TICKS = """
[...document.querySelectorAll(".xtick:has(+ .xtick) text")].filter(tick => {
  const [left, right] = [tick, tick.parentNode.nextSibling].map(n => n.getBoundingClientRect());
  return !/rotate\\([^0]/.test(tick.getAttribute("transform")) && left.right + 2 > right.left;
}).map(tick => tick.textContent)"""
WIDE_DARK_OPTIONS = {"viewport": {"width": 1900, "height": 900}, "color_scheme": "dark"}


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, tmp_path, request):
    """Yield a function that opens a report. A script error or another request fails the test."""
    page = browser.new_page(offline=True, **getattr(request, "param", {}))
    path, errors = tmp_path / "report.html", []
    page.on("pageerror", errors.append)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on(
        "request",
        lambda page_request: page_request.url == path.as_uri() or errors.append(page_request.url),
    )

    def load_report(report):
        path.write_text(render_report(report), encoding="utf-8")
        page.goto(path.as_uri())
        page.wait_for_selector("body.drawn")
        return page

    yield load_report
    page.close()
    assert errors == []


def get_chart_titles(page):
    return set(page.locator("figure:has(.main-svg :is(.trace, .hm)) h3").all_text_contents())


@pytest.mark.parametrize("task", TASKS)
def test_report_draws_every_chart_and_escapes_user_text(open_report, task):
    report = build_report_data(build_special_name_schema(task))
    page, test_rows = open_report(report), report.dataset.test
    regression_titles = {"Predicted against actual", "Residuals"}
    assert get_chart_titles(page) > COMMON_CHART_TITLES | (
        regression_titles if task == "regression" else {"Confusion matrix"}
    )
    expected_score = compute_metric(
        report.metric, test_rows.y, report.final_models.model.predict(test_rows.x)
    )
    assert page.inner_text(".score b").startswith(f"{expected_score:.4g} ±")
    assert page.text_content("h1 em") == report.dataset.schema.target
    assert page.locator(".network .neuron").count() == 6
    assert "margin had too few pairs to tell: use" in page.inner_text(".key-effects")
    assert page.locator("img, a").count() == 0
    assert set(SPECIAL_NAMES[2:5]) < set(page.locator(".bars span").all_text_contents())
    assert SPECIAL_NAMES[2] in "".join(page.locator(".equations").all_text_contents())
    if task != "regression":
        majority_class = np.bincount(report.dataset.rows.y.astype(int)).argmax()
        assert f"against {np.mean(test_rows.y == majority_class):.1%}" in page.inner_text(".tiles")


def add_formula_models(report):
    [network] = build_power_law().networks
    sizes = dict.fromkeys(("sizes/10", "sizes/30"), Model(report.dataset.schema, (network,)))
    final_models = replace(report.final_models, models=report.final_models.models | sizes)
    return replace(
        report,
        final_models=final_models,
        scores=score_models(final_models, "rmse", report.dataset.test),
    )


def test_report_sorts_models_by_size_and_typesets_copies_and_prints_formula(open_report):
    report = add_formula_models(build_report_data(build_schema("regression", map(Feature, "abc"))))
    page = open_report(report)
    expected_names = [
        "sizes/10.json",
        "compact.json",
        "model.json",
        "Linear model",
        "Gradient boosting",
    ]
    assert page.locator(".choices td:first-child b").all_text_contents() == expected_names
    assert "Identical to: sizes/30.json" in page.inner_text(".choices")
    assert f"{report.scores['sizes/10'].value:.4g}" in page.inner_text(".formula summary")
    assert page.locator(".fraction > span").all_text_contents()[:2] == ["3.00·a·b2", "c"]
    page.click(".formula button")
    page.evaluate("document.body.append(document.createElement('textarea'))")
    page.press("textarea", "ControlOrMeta+v")
    assert page.input_value("textarea") == "strength = 3.00*a*b^2/c"

    assert page.locator("details:not([open])").count()
    page.emulate_media(media="print")
    page.wait_for_selector("body.print")
    assert page.locator("details:not([open])").count() == 0
    assert page.evaluate(LIST_OVERFLOWING_TEXT) == []
    assert page.eval_on_selector("td i", "i => getComputedStyle(i).printColorAdjust") == "exact"


@pytest.mark.parametrize("open_report", [PHONE_OPTIONS], indirect=True)
def test_phone_layout_has_no_overflow_and_swipe_scrolls(open_report):
    features = [Feature(f"Measured at the field station by the survey team: {n}") for n in "abcd"]
    page = open_report(build_report_data(build_schema("multiclass", features), layers=1))
    assert page.evaluate(LIST_OVERFLOWING_TEXT) == []
    assert page.evaluate("document.documentElement.scrollWidth") == 400
    assert len(set(page.locator(".feature text").all_text_contents())) == 4
    chart, cdp_session = page.locator(".chart").first, page.context.new_cdp_session(page)
    chart.scroll_into_view_if_needed()
    get_view_state = "chart => [scrollY, chart._fullLayout.yaxis.range]"
    (scroll_y, y_range), y = chart.evaluate(get_view_state), chart.bounding_box()["y"] + 200
    for event_type, distance in [
        ("Start", 0),
        ("Move", 40),
        ("Move", 80),
        ("Move", 120),
        ("End", None),
    ]:
        touch_points = [] if distance is None else [{"x": 200 + distance / 4, "y": y - distance}]
        cdp_session.send(
            "Input.dispatchTouchEvent", {"type": f"touch{event_type}", "touchPoints": touch_points}
        )
    page.wait_for_function(f"scrollY > {scroll_y}", timeout=10_000)
    assert chart.evaluate(get_view_state)[1] == y_range


def test_report_draws_curves_by_category_with_escaped_labels_and_plain_years(open_report):
    features = [Feature(SPECIAL_NAMES[2]), Feature("kind", "category", SPECIAL_NAMES[1:4])]
    report = build_report_data(build_schema("regression", features), trial_count=0, layers=1)
    for rows in (report.dataset.rows, report.dataset.test):
        rows.x[:, 0] += 1950
    page = open_report(report)
    assert page.text_content(".curves h3") == f"strength against {SPECIAL_NAMES[2]}"
    assert page.text_content(".curves .xtitle") == SPECIAL_NAMES[2]
    expected_labels = [f"kind = {name}" for name in SPECIAL_NAMES[1:4]]
    assert page.locator(".curves .legend span").all_text_contents() == expected_labels
    assert page.locator(".curves .js-line").count() == 3
    complete_row_count = sum(
        (~np.isnan(rows.x).any(axis=1)).sum() for rows in (report.dataset.rows, report.dataset.test)
    )
    assert page.locator(".curves .point").count() == 2 * complete_row_count
    assert page.locator("img, a").count() == 0
    year_ticks = page.locator(":is(.curves, .three) .xtick").all_text_contents()
    assert "2000" in year_ticks and "2,000" not in year_ticks


@pytest.mark.parametrize("open_report", [PHONE_OPTIONS], indirect=True)
def test_phone_draws_logarithmic_curves_and_bar_above_wrapped_root(open_report):
    names = [f"{word}_of_the_heated_copper_sample" for word in ("mass", "length")]
    page = open_report(build_power_law_report(names, [0.5, 0.5]))
    get_axis_types = "charts => charts.map(({_fullLayout: l}) => [l.xaxis.type, l.yaxis.type])"
    assert page.eval_on_selector_all(".curves .chart", get_axis_types) == [["log", "log"]] * 2
    assert page.locator(".curves .js-fill").count() == 8
    assert page.evaluate(LIST_OVERFLOWING_TEXT) == []
    root = page.locator(".root").first
    assert root.evaluate("root => root.getClientRects().length") == 1
    root_box, text_box = root.bounding_box(), root.locator("var").first.bounding_box()
    assert root_box["y"] < text_box["y"] and root_box["height"] > 40


@pytest.mark.parametrize("open_report", [WIDE_DARK_OPTIONS], indirect=True)
def test_dark_classifier_report_prints_all_pages_in_light_colours(open_report):
    levels = tuple(f"{word} hospital department" for word in ("Northern", "Southern", "Western"))
    features = [*map(Feature, "abc"), Feature("ward", "category", levels)]
    page = open_report(build_report_data(build_schema("multiclass", features), layers=1))
    get_colours = """[
      getComputedStyle(document.body).color,
      getComputedStyle(document.querySelector(".chart")).filter]"""
    text_colour, chart_filter = page.evaluate(get_colours)
    assert text_colour == "rgb(228, 233, 239)" and "invert" in chart_filter

    def count_printed_pages():
        return len(re.findall(rb"/Type /Page\b", page.pdf(format="A4")))

    page_count = count_printed_pages()
    page.emulate_media(media="print")
    page.wait_for_selector("body.print")
    assert page.evaluate(get_colours) == ["rgb(31, 41, 51)", "none"]
    assert page.evaluate(LIST_COLLIDING_TICKS) == []
    a4_height = 1123
    assert page_count >= page.evaluate("document.body.scrollHeight") / a4_height


@pytest.mark.slow
def test_report_draws_large_study_with_unseen_class(open_report):
    features = [Feature(f"c{i}") for i in range(500)]
    report = build_report_data(
        build_schema("multiclass", features, 26), trial_count=2000, layers=20, width=10
    )
    report.dataset.test.y[:3] = -1
    page = open_report(report)
    assert get_chart_titles(page) > COMMON_CHART_TITLES | {"Calibration"}
    assert page.locator(".network .neuron").count() == 200
    assert "(not seen in training)" in page.locator(".ytick").all_text_contents()


def test_report_explains_missing_test_rows_features_and_trials(open_report):
    report = build_report_data(build_schema("regression"), trial_count=0)
    constant_network = Network(
        "regression", (), (), Head(np.arange(0), np.zeros((0, 1)), np.ones(1))
    )
    model = Model(report.dataset.schema, (constant_network,))
    models = report.final_models.models | {"model": model, "compact": model}
    final_models = replace(report.final_models, models=models, validation_indices=np.arange(0))
    dataset = replace(report.dataset, test=None)
    page = open_report(replace(report, dataset=dataset, final_models=final_models, settings={}))
    assert get_chart_titles(page) == set()
    for sentence in ("Set data.test", "uses no features", "No trial is complete"):
        assert sentence in page.inner_text("main")


def test_report_labels_validation_score_without_test_rows():
    report = build_report_data(build_schema("binary"), trial_count=1)
    html = render_report(replace(report, dataset=replace(report.dataset, test=None)))
    assert "out-of-fold log loss on 100 rows, used in selection" in html
    assert "Gradient boosting" not in html


def test_report_handles_unfinished_trials_and_missing_baselines():
    trials = (TrialRecord(0, "running"), TrialRecord(1, "failed", np.nan, {1: np.inf, 2: np.nan}))
    report = build_report_data(build_schema("regression"), row_count=120)
    dataset = replace(report.dataset, test=report.dataset.test.take(np.arange(1)))
    report = replace(
        report, final_models=replace(report.final_models, models=report.final_models.files)
    )
    scores = score_models(report.final_models, "rmse", dataset.test)
    html = render_report(
        replace(report, dataset=dataset, trials=trials, scores=scores, boosting=None)
    )
    assert "still running" in html
    assert "Linear model" not in html
    assert "± nan" not in html
