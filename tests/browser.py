"""A real browser for the pages."""

import html
import json
import os
import re
import subprocess

import pytest

from servers import require_program


@pytest.fixture
def browser(tmp_path):
    """Opens a page in a frame of headless Chromium, and gives what a function of its document returns."""
    chromium = require_program("chromium", "Debian's chromium")

    def ask(page, function):
        frame = tmp_path / "frame.html"
        frame.write_text(
            f'<iframe src="{page}" width="1200" height="900"></iframe><pre></pre><script>onload = () => {{'
            f"document.querySelector('pre').textContent = JSON.stringify(({function})(frames[0].document))"
            "}</script>"
        )
        flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
        flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
        flags += " --no-sandbox" if os.geteuid() == 0 else ""
        command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", frame.as_uri()]
        dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=200).stdout
        return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))

    return ask
