"""Voila for one user on one machine: behind a token, under loopback names only, and leaving no kernel behind."""

from __future__ import annotations

import html
import tempfile
import threading
import webbrowser
from pathlib import Path
from typing import Any

import nbformat
from traitlets.config import Config
from voila.app import Voila

_ORPHAN_SECONDS = 120  # for a kernel whose page went without saying so


def _set_xsrf_cookie(request: Any, notebook: Any, cwd: str) -> None:
    """Reading the token sets the cookie, without which a closing page's request to stop its kernel is refused."""
    request.xsrf_token  # noqa: B018


class Server(Voila):
    def init_settings(self) -> dict[str, Any]:
        return super().init_settings() | {"allow_remote_access": False}  # which checks the Host header

    def launch_browser(self) -> None:
        """Voila's own leaves out the token. It goes through a private file, since others can read a command line."""
        address = html.escape(f"{self.connection_url}?token={self.identity_provider.token}")
        page = Path(self.connection_dir, "open.html")
        page.write_text(f'<meta http-equiv="refresh" content="0;url={address}">')
        threading.Thread(target=webbrowser.open, args=[page.as_uri()], daemon=True).start()


def serve(source: str, port: int, open_browser: bool) -> None:
    """Serve what a cell of `source` shows, until interrupted."""
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(source)], metadata=kernel)
    config = Config()
    config.MappingKernelManager.update(cull_idle_timeout=_ORPHAN_SECONDS, cull_interval=30)
    config.VoilaConfiguration.prelaunch_hook = _set_xsrf_cookie
    config.VoilaConfiguration.show_tracebacks = True  # only the token's holder sees them
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tilekit.ipynb")
        nbformat.write(notebook, path)
        Server.launch_instance(
            [str(path), "--Voila.ip=127.0.0.1", f"--port={port}"],
            config=config,
            auto_token=True,
            open_browser=open_browser,
            config_file_paths=[],  # a voila.py in the current folder would be run, and could turn the token off
        )
