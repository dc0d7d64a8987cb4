"""Every example in the manual runs, and every link in it leads somewhere."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tilekit as tk

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("datasets/**/*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def prose(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        return "".join("".join(cell["source"]) for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown")
    return re.sub(r"^```.*?^```", "", text, flags=re.M | re.S)


@pytest.mark.docs
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    python = [sys.executable, "-c", "\n".join(blocks(page, "python"))]
    # Blocks that do not use the tilekit command set up a machine or take many minutes.
    shell = [block for block in blocks(page, "sh") if re.search("^tilekit ", block, re.M)]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    for command in (python, *(["bash", "-ec", block] for block in shell)):
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", prose(page)):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(target), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings], link


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda notebook: notebook.name)
def test_a_committed_notebook_is_small_and_shows_its_results(notebook):
    cells = [cell for cell in json.loads(notebook.read_text(encoding="utf-8"))["cells"] if cell["cell_type"] == "code"]
    assert notebook.stat().st_size < 500_000 and all(cell["execution_count"] for cell in cells)
    assert "application/vnd.plotly" not in json.dumps(cells), "Run notebooks/refresh.py to store pictures."


def test_the_index_has_every_public_name():
    names = {name for name in tk.__all__ if not name.startswith("_")}
    for module in ("plot", "mlir", "onnx", "datasets"):
        names = names - {module} | {f"{module}.{name}" for name in getattr(tk, module).__all__}
    rows = [line for line in (ROOT / "docs/api.md").read_text(encoding="utf-8").splitlines() if line.startswith("|")]
    assert set(re.findall(r"`([\w.]+)`", "".join(rows))) == names
