"""The dashboards in real Chromium, under Voila and JupyterLab, and export through it. These never skip."""

import contextlib
import http.client
import os
import re
import shutil
import socket
import subprocess
import sys
import time
import urllib.parse
from pathlib import Path

import nbformat
import pytest
from playwright.sync_api import sync_playwright

import tilekit as tk

pytestmark = pytest.mark.browser
FLAGS = "disable-gpu disable-quic no-first-run disable-background-networking disable-component-update disable-sync"
SLIDERS = {"tiling": "base_k", "memory": "size"}
PANELS = """() => [...document.querySelectorAll('.js-plotly-plot')].filter(plot => plot._fullData).map(
    plot => JSON.stringify([plot._fullData.map(t => [t.x, t.y, t.base, t.hovertext]), plot.layout.shapes]))"""


@contextlib.contextmanager
def served(host, view, folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    if host == "voila":
        command, page = ["tilekit.cli", "dashboard", "--view", view], "?token=test"
    else:
        cell = nbformat.v4.new_code_cell(f"import tilekit as tk\ntk.dashboard(view={view!r})")
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), folder / "board.ipynb")
        command = ["jupyterlab", "--ip=127.0.0.1", "--allow-root", "--IdentityProvider.token=test"]
        command += ["--expose-app-in-browser", "--LabApp.news_url=None", "--LabApp.extension_manager=readonly"]
        command += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
        page = "doc/tree/board.ipynb?token=test"
    own = {f"JUPYTER{name}_DIR": str(folder / name) for name in ("_CONFIG", "_RUNTIME", "LAB_WORKSPACES")}
    words = [sys.executable, "-m", *command, "--no-browser", f"--port={port}"]
    with subprocess.Popen(words, cwd=folder, env=os.environ | own | {"JUPYTER_TOKEN": "test"}) as server:
        try:
            for _ in range(600):
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/{page}"
        finally:
            server.terminate()


@contextlib.contextmanager
def opened(host, view, folder):
    with served(host, view, folder) as address, sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=[f"--{each}" for each in FLAGS.split()]
        )
        page = browser.new_page(viewport={"width": 1280, "height": 1250 + 400 * (host == "lab")})
        page.set_default_timeout(90_000)
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1[:/])"), lambda route: route.abort())
        page.goto(address)
        if host == "lab":
            page.wait_for_function(
                "window.jupyterapp?.shell.currentWidget?.sessionContext?.kernelDisplayStatus === 'idle'"
            )
            page.evaluate("void jupyterapp.commands.execute('notebook:run-all-cells')")
        page.locator(".js-plotly-plot").first.wait_for()
        yield page


def photograph(page, name):
    if folder := os.environ.get("TILEKIT_SCREENSHOTS"):
        page.wait_for_timeout(2500)
        page.screenshot(path=Path(folder, f"{name}.png"))


def slider(page, name):
    return page.locator(".widget-slider", has_text=name).locator(".noUi-handle")


def says(page, words):
    page.locator(".widget-html-content", has_text=words).first.wait_for()


def enter(page, label, text):
    page.get_by_label(label, exact=True).fill(text)
    page.get_by_label(label, exact=True).press("Enter")


@pytest.mark.parametrize("view", SLIDERS)
@pytest.mark.parametrize("host", ["voila", "lab"])
def test_every_panel_changes_when_a_slider_moves(host, view, tmp_path):
    with opened(host, view, tmp_path) as page:
        page.wait_for_function(f"({PANELS})().length === 3")
        before = page.evaluate(PANELS)
        photograph(page, f"{host}_{view}")
        slider(page, SLIDERS[view]).press("ArrowLeft")
        # A panel's old and new figures are both on the page for a moment, so wait until three are left.
        settled = "now.length === 3 && now.every((each, n) => each !== before[n]) && now"
        after = page.wait_for_function(f"before => (now => {settled})(({PANELS})())", arg=before).json_value()
        assert all(now != old for now, old in zip(after, before, strict=True))


def test_leaving_the_solvers_plan_and_coming_back(tmp_path):
    op = tk.ops.matmul(2048, 4096, 1024, "float16")
    best, split = (tk.solve(op, "910B1", fix=fix).time_us for fix in ({}, {"variant": "split_k"}))
    with opened("voila", "tiling", tmp_path) as page:
        enter(page, "sizes", "2,048 4,096 1,024")
        says(page, "Solving…")
        says(page, f"Predicted {best:,.2f} µs")
        page.get_by_role("button", name="pin to compare").click()
        slider(page, "step_n").press("ArrowRight")
        says(page, "these followed")
        photograph(page, "followed")
        slider(page, "step_n").press("ArrowLeft")
        says(page, f"Predicted {best:,.2f} µs")

        page.get_by_label("variant").select_option("split_k")
        says(page, f"{split / best:.2f} times the solver's")
        photograph(page, "variant")

        page.get_by_label("op", exact=True).select_option("softmax")
        page.locator(".widget-slider", has_text="tmp_bytes").wait_for()
        enter(page, "sizes", "4096 50000")
        says(page, "4,096 × 50,000")
        page.get_by_label("variant").select_option("whole_row")
        says(page, "No tiling of whole_row fits")
        assert page.locator(".widget-slider").count() == page.get_by_text(re.compile("Predicted")).count() == 0
        page.get_by_label("variant").select_option("online")
        says(page, "1.00 times the solver's")
        photograph(page, "softmax")


def test_a_models_chip_is_dragged_and_its_kernel_opened(tmp_path):
    with opened("voila", "model", tmp_path) as page:
        for label in ("quant", "dtype"):
            assert page.get_by_label(label, exact=True).input_value() == "as configured"
        slider(page, "HBM GB/s").press("ArrowLeft")
        says(page, "times the real chip's")
        photograph(page, "model")
        page.get_by_role("button", name="gate_up_proj").click()
        says(page, "times the solver's best")
        page.wait_for_function(f"({PANELS})().length === 3")
        assert page.get_by_text("Error displaying widget").count() == 0
        photograph(page, "kernel")


def test_a_reload_stops_the_old_kernel(tmp_path):
    with opened("voila", "memory", tmp_path) as page:
        assert page.get_by_text("Error displaying widget").count() == 0
        kernel = page.evaluate("JSON.parse(document.getElementById('jupyter-config-data').textContent).kernelId")
        address = urllib.parse.urljoin(page.url, f"/api/kernels/{kernel}?token=test")
        assert page.request.get(address).status == 200
        page.get_by_role("button", name="tiling").click()
        says(page, "times the solver's")
        page.reload(wait_until="commit")
        assert any(time.sleep(0.2) or page.request.get(address).status == 404 for _ in range(100))


def test_the_server_wants_its_token_and_a_loopback_name(tmp_path):
    (tmp_path / "voila.json").write_text('{"Voila": {"token": ""}}')
    with served("voila", "tiling", tmp_path) as address:

        def status(path, **headers):
            with contextlib.closing(http.client.HTTPConnection(urllib.parse.urlsplit(address).netloc)) as connection:
                connection.request("GET", path, headers=headers)
                return connection.getresponse().status

        assert status("/") == status("/?token=wrong") == 302  # to the login page
        assert status("/api/kernels/a-b-c-d-e") == status("/api/kernels/a-b-c-d-e/channels") == 403
        assert status("/?token=test", Host="other.invalid") == 403
        assert status("/api/kernels/a-b-c-d-e?token=test") == 404


def test_figures_are_written_at_print_size(tmp_path):
    figure = tk.plot.buffers(tk.solve(tk.ops.gelu(4096, "float16"), "910B1"))
    for width, inches in (("column", 3.5), ("page", 7.16)):
        pdf = tk.plot.save(figure, tmp_path / "a.pdf", width=width, data=True)
        words = subprocess.run(["pdftotext", "-bbox", pdf, "-"], capture_output=True, text=True, check=True)
        (points,) = re.findall(r'<page width="([\d.]+)"', words.stdout)
        assert float(points) == pytest.approx(inches * 72, abs=1) and not words.stderr
        for word in ("memory", "100", "usable"):  # an axis' title, a tick and the subtitle
            top, foot = re.search(rf'yMin="([\d.]+)" \S+ yMax="([\d.]+)">{word}<', words.stdout).groups()
            assert float(foot) - float(top) == pytest.approx(8 * 1.117, rel=0.01)  # the height of the font's box
    assert 'width="687"' in tk.plot.save(figure, tmp_path / "a.svg", width="page").read_text()
    png = tk.plot.save(figure, tmp_path / "a.png").read_bytes()
    assert int.from_bytes(png[16:20]) == 1050 and round(int.from_bytes(png.split(b"pHYs")[1][:4]) * 0.0254) == 300


def test_a_browser_that_does_not_start_is_named_as_the_cause(tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER_PATH", shutil.which("false"))
    with pytest.raises(tk.TilekitError, match="Chromium could not write the PDF"):
        tk.plot.save(tk.plot.speedup({"a": 2}, {"a": 1}), tmp_path / "a.pdf")
