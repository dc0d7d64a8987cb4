"""Notebooks are for editing, so each runs as it stands and with other settings. What they claim is checked here."""

import ast
import re
import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).parents[2] / "notebooks"
NAMES = sorted(path.stem for path in FOLDER.glob("*.ipynb"))

# Run after the first code cell, which holds the settings.
CHANGED = {
    "01_quickstart": "CHIP = '910B3'; M = N = K = 1024; ROWS, COLUMNS = 77, 5001",
    "02_whole_models": "CHIP = '310P3'; MODEL = 'gpt2'; PROMPT = CONTEXT = 100; BATCHES = [1, 3]; HBM_SHARES = [1]",
    "03_memory_and_speed": "CHIP = '910B4'; M, N, K = 100, 700, 300; TILE = 16, 1024; SORTED = 10, 3000",
    "04_paper_figures": "CHIP = '910B4'; HEADS, KV_HEADS, HEAD_DIM = 14, 2, 64; CONTEXTS = [100, 300]",
    "05_accuracy": "CHIP = '310B1'; M, N, K = 16, 1000, 300",
    "06_solvers": "CHIP = '950PR'; MODEL = 'qwen2.5-0.5b'; M, N, K = 16, 4096, 512",
    "08_own_kernels": "CHIP = '950PR'; ROWS, COLUMNS = 77, 1001; M, N, K = 50, 70, 300",
    "07_mlir_and_fusion": "CHIP = '910B3'; HEADS, HEAD_DIM = 3, 40; LENGTHS = [1000, 3000]",
    "09_commissioning": "CHIP = '910B4'; SHAPES = [(3, 5), (9, 100_001)]",
}
# Run after the last cell, under both settings.
CLAIMS = {
    "01_quickstart": "assert error <= step and curve.feasible.all() and board.plan == plan",
    "02_whole_models": """
assert memory.feasible.all() and served.feasible.all() and (served.tokens_per_s.diff("batch") > 0).all()
assert (memory.time_us <= memory.time_us.isel(l2=0, hbm_gb_s=0) * (1 + memory.gap)).all()
assert all((FOLDER / f"{name}.{kind}").stat().st_size for name in figures for kind in (suffix, "csv"))
""",
    "03_memory_and_speed": """
assert shrunk.feasible.all() and (shrunk.time_us >= plan.time_us / (1 + plan.gap) - 1e-6).all()
assert (ours.diff("tmp_bytes").fillna(0) <= 1e-9).all() and (ours <= theirs + 1e-9).any()
""",
    "04_paper_figures": """
assert by_context.feasible.all() and (by_context.time_us.diff("context") > 0).all() and by_ub.feasible.any("ub").all()
assert all((FOLDER / f"{name}.{kind}").stat().st_size for name in figures for kind in (suffix, "csv"))
""",
    "05_accuracy": """
assert (by_kind["tilekit", "median %"] < by_kind["roofline", "median %"]).all()
median, tail = accuracy.errors(locked)
assert f"| all | {len(locked)} | {median:.1%} / {tail:.1%} |" in accuracy.report()
""",
    "06_solvers": """
assert (found.diff("evaluations") <= 0).all() and (final * [1 + plan.gap for plan in plans["exact"]] >= 1 - 1e-9).all()
assert len({plan.time_us for plan in few}) == 5 and not rows.slower.any()
assert tk.simulate(frugal).peak_bytes.sel(memory="L1") < tk.simulate(few[0]).peak_bytes.sel(memory="L1")
""",
    "08_own_kernels": """
assert not too_many.ok and listed - shared == too_many.needed["UB"] and error < 1e-2 and differing == 0
assert triton_errors == [0, 0] if "TRITON_INTERPRET" in os.environ else not has_triton
""",
    "07_mlir_and_fusion": "assert error < 1e-5 and (share[['time_us', 'hbm_bytes']].diff().dropna() < 0).all().all()",
    "09_commissioning": """
assert verdict == "succeeds" and failure.shape == (4096,) and remaining is None
assert results.ok.all() and results.executed.all()
""",
}


def read(name):
    return nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def assigned(source):
    names = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Store)}


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_is_fit_for_editing(name):
    notebook = read(name)
    assert "CHIP" in assigned(CHANGED[name]) <= assigned(code_cells(notebook)[0].source)
    for before, cell in zip(notebook.cells, notebook.cells[1:]):
        if cell.cell_type == "code":
            assert not re.search(r"\bassert\b|np\.testing", cell.source), "Move it to CLAIMS."
            assert not cell.outputs or before.cell_type == "markdown" or "print(" in cell.source, cell.source
            assert not any(output.get("name") == "stderr" for output in cell.outputs)
    # JupyterLab serves nothing above the folder of the notebook that it is started with.
    assert not any("](../" in cell.source for cell in notebook.cells)


@pytest.mark.notebooks
@pytest.mark.parametrize("changed", [False, True], ids=["unchanged", "changed"])
@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_runs(name, changed, tmp_path):
    notebook = read(name)
    if changed:
        code_cells(notebook)[0].source += "\n" + CHANGED[name]
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[name]))
    for file in FOLDER.glob("*.*"):
        shutil.copy(file, tmp_path)
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
