"""Run notebooks and store each figure as a PNG, which a code host can show. It needs Chromium.

Run: python notebooks/refresh.py [NOTEBOOK ...]
"""

import base64
import sys
from pathlib import Path

import nbformat
import plotly.graph_objects as go
from nbclient import NotebookClient

from tilekit.files import write_atomic
from tilekit.viz.export import image

PLOTLY, WIDGET = "application/vnd.plotly.v1+json", "application/vnd.jupyter.widget-view+json"
WIDTH = 760


def picture(figure):
    figure = go.Figure(figure["data"], figure["layout"])
    figure.update_layout(width=WIDTH, height=figure.layout.height or 400)
    return base64.b64encode(image(figure, "png")).decode()


def needs_a_kernel(output):
    """A widget or a progress bar."""
    is_bar = output.get("name") == "stderr" and (output.text.startswith("\r") or not output.text.strip())
    return is_bar or WIDGET in output.get("data", {})


def refresh(path):
    notebook = nbformat.read(path, as_version=4)
    options = {"record_timing": False, "store_widget_state": False, "resources": {"metadata": {"path": path.parent}}}
    NotebookClient(notebook, **options).execute()
    for cell in notebook.cells:
        if "outputs" in cell:
            cell.outputs = [each for each in cell.outputs if not needs_a_kernel(each)]
        for output in cell.get("outputs", ()):
            if PLOTLY in output.get("data", {}):
                output.data = {"image/png": picture(output.data[PLOTLY])}
    write_atomic(path, nbformat.writes(notebook) + "\n")


if __name__ == "__main__":
    for each in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        refresh(Path(each))
