import math
import shutil

import pytest
from typer.testing import CliRunner

from accountant_server.cli.main import app
from accountant_server.planning.figures import figure
from accountant_server.planning.queries import plan_queries
from tests.conftest import needs
from tests.harness import budget_only
from tests.pages.support import CONTROLS_SHOWN, COUNT, HOSTILE, counting, create_hostile, run_report

pytestmark = pytest.mark.extended

DESKTOP, PHONE = 1200, 360
MARKS = ".scatterlayer .js-line, .barlayer .point path, .heatmaplayer image"
WIDTHS = "charts => charts.map(c => [c.querySelector('svg').clientWidth, c.clientWidth])"


@pytest.fixture(scope="module")
def browser():
    chromium = needs(shutil.which("chromium"), "Chromium")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a file offline. The test fails on any other request, and on anything in the console."""
    context, trouble = browser.new_context(offline=True), []

    def open_page(path, width=DESKTOP):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 900})
        page.on("request", lambda request: is_own(request.url, path) or trouble.append(request.url))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(error))
        page.goto(path.as_uri())
        return page

    def is_own(url, path):
        return url == path.as_uri() or url.startswith("data:")

    open_page.trouble = trouble
    yield open_page
    context.close()
    assert trouble == []


@pytest.fixture(scope="module")
def report(server, admin, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    create_hostile(server, admin, "hostile-report")
    assert run_report(server, "hostile-report", path).exit_code == 0
    return path


@pytest.fixture(scope="module")
def planner(tmp_path_factory):
    path = tmp_path_factory.mktemp("planner") / "plan.html"
    assert CliRunner().invoke(app, ["plan", "--sigma", "100", "-o", str(path)]).exit_code == 0
    return path


def drawn(page):
    """The charts that have marks on them. Each must fill its box, and nothing may stick out."""
    for drawing, box in page.locator(".chart").evaluate_all(WIDTHS):
        assert drawing == box > 250
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    charts = page.locator(".chart", has=page.locator(MARKS))
    return charts.evaluate_all("charts => charts.map(chart => chart.id)")


def move(page, **values):
    for slider, value in values.items():
        page.locator(f"#{slider}").fill(str(page.evaluate(f"data.{slider}").index(value)))


def bar_labels(page):
    return page.locator("#approved .bartext").all_text_contents()


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_the_charts_draw(visit, report, planner, width):
    assert drawn(visit(report, width)) == ["spend", "cells", "attacker"]
    assert drawn(visit(planner, width)) == ["noise", "growth", "approved"]


def test_a_dataset_with_no_spend_draws(visit, server, admin, name, tmp_path):
    admin.create_dataset(budget_only(name, delta=0, policy="basic"))
    run_report(server, name, tmp_path / "new.html")
    assert drawn(visit(tmp_path / "new.html")) == ["spend", "attacker"]


def test_printing_fits_the_charts_to_the_paper_and_back(visit, report):
    page = visit(report)
    on_screen = page.locator(".chart").evaluate_all(WIDTHS)
    page.evaluate(f"""addEventListener("beforeprint", () => {{
        window.onPaper = ({WIDTHS})([...document.querySelectorAll(".chart")]);
    }})""")
    assert page.pdf(format="A4").startswith(b"%PDF")
    assert page.evaluate("onPaper") == [[330, 330]] * 3
    assert page.locator(".chart").evaluate_all(WIDTHS) == on_screen


def test_labels_and_hovers_stay_text(visit, report):
    page, texts = visit(report), [*HOSTILE, CONTROLS_SHOWN]
    assert sorted(page.locator("#caller-bars td:first-child").all_text_contents()) == sorted(texts)
    labels = page.locator("#cells .xtick").all_text_contents()
    assert sorted(labels) == sorted([*texts, "(other)"])
    assert page.locator("#cells .xtitle").text_content() == "<i>ward</i>"
    tiles = page.locator("#cells .nsewdrag")
    width = tiles.bounding_box()["width"] / len(labels)
    for place, label in enumerate(labels):
        tiles.hover(position={"x": (place + 0.5) * width, "y": 10}, force=True)
        page.locator("#cells .hovertext", has_text=label).wait_for()
        assert page.locator("main :is(a, img, i, script)").count() == 0


def test_sql_keeps_its_lines_and_its_order(visit, server, admin, name, tmp_path):
    counting(server, admin, name)
    sql = f"{COUNT} -- by city\nWHERE city IN ('א', 'ב')"
    admin.query(name, sql, share=0.1)
    run_report(server, name, tmp_path / "sql.html")
    page = visit(tmp_path / "sql.html")
    assert page.locator("#costliest code").inner_text() == sql
    first, second = (word.bounding_box() for word in page.locator("#costliest code bdi").all())
    assert first["x"] < second["x"]


def test_the_page_blocks_a_script_that_is_not_its_own(visit, report):
    page = visit(report)
    with page.expect_console_message(lambda message: "Content Security Policy" in message.text):
        page.evaluate("""document.body.append(
            Object.assign(document.createElement("script"), {text: "window.hasRun = true"}))""")
    assert page.evaluate("window.hasRun") is None
    assert visit.trouble
    visit.trouble.clear()


@pytest.mark.parametrize(("slider", "value"), [("epsilons", 2), ("deltas", 1e-9), ("queries", 500)])
def test_each_control_redraws_every_chart(visit, planner, slider, value):
    page = visit(planner)

    def pictures():
        return [page.locator(f"#{chart}").inner_html() for chart in ("noise", "growth", "approved")]

    before = pictures()
    page.locator(f"#{slider}").dispatch_event("input")
    assert pictures() == before
    move(page, **{slider: value})
    assert all(new != old for new, old in zip(pictures(), before, strict=True))
    assert float(page.text_content(f"#{slider}-value")) == value


def test_the_planner_shows_the_figures_of_the_command(visit, planner):
    page = visit(planner)
    assert bar_labels(page)[3:5] == ["482", "554"]
    assert "gdp policy with Gaussian" in page.text_content("#advice")

    move(page, epsilons=0.5, deltas=1e-9, queries=5)
    capacity = plan_queries(0.5, 1e-9, 5, sigma=100).capacity
    assert bar_labels(page)[:5] == [str(row.approved) for row in capacity]
    assert "basic policy with Laplace" in page.text_content("#advice")
    assert page.text_content("#laplace-error") == f"± {5 / 0.5 * math.log(20):.4g}"
    gaussian = plan_queries(0.5, 1e-9, 5).mechanisms[0].gaussian
    assert page.text_content("#gaussian-deviation") == f"{gaussian:.4g}"

    move(page, deltas=0)
    assert page.text_content("#gaussian-error") == "needs δ"
    assert page.locator("#noise .scatterlayer .js-line").count() == 1


def test_the_planner_uses_the_sensitivity_and_its_last_chart_follows(visit, tmp_path):
    path = tmp_path / "plan.html"
    arguments = ["plan", "--sensitivity", "5000", "--queries", "5", "-o", str(path)]
    printed, page = CliRunner().invoke(app, arguments).stdout, visit(path)
    assert page.text_content("#laplace-deviation") == "35,355"
    assert page.text_content("#reason") in printed
    move(page, queries=1000)
    plan = plan_queries(1, 1e-6, 1000, sensitivity=5000)
    assert bar_labels(page) == [f"{row.approved:,}" for row in plan.capacity]
    assert figure(plan.capacity_noise.standard_deviation) in page.text_content("#counted")


def test_the_ends_of_the_sliders_draw(visit, planner):
    page = visit(planner, PHONE)
    for key in ("Home", "End"):
        for slider in ("epsilons", "deltas", "queries"):
            page.press(f"#{slider}", key)
            assert drawn(page) == ["noise", "growth", "approved"]
