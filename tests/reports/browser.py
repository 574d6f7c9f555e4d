"""Opening a report in headless Chromium, and decoding its embedded images."""

import base64
import html
import io
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

TIMEOUT_SECONDS = 180
_CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1200,900",
    "--dump-dom",
)
_ERROR_COLLECTOR = "<script>const errors = []; onerror = alert = (error) => errors.push(String(error));</script>"
_SCRIPT_RUNNER = """<script>onload = () => {
  const selectAll = (selector) => [...document.querySelectorAll(selector)];
  const getTexts = (selector) => selectAll(selector).map((element) => element.textContent);
  const isBroken = (image) => !image.src.startsWith("data:") || !image.naturalWidth;
  const brokenImageCount = selectAll("img").filter(isBroken).length;
  const overflowsWindow = document.documentElement.scrollWidth > innerWidth;
  const returnValue = (() => { SCRIPT })();
  document.documentElement.textContent = JSON.stringify({ errors, brokenImageCount, overflowsWindow, returnValue });
};</script>"""


def run_page_script(page_path, script):
    """Return the value of the JavaScript function body ``script`` on a page.

    The script can call ``selectAll`` and ``getTexts``. Also assert that the page raises no error, displays all its
    images and fits its window.
    """
    chromium_path = shutil.which("chromium") or pytest.skip("needs chromium")
    page_html = Path(page_path).read_text(encoding="utf-8").replace("<head>", "<head>" + _ERROR_COLLECTOR, 1)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        instrumented_path = Path(directory, "page.html")
        instrumented_path.write_text(page_html + _SCRIPT_RUNNER.replace("SCRIPT", script), encoding="utf-8")
        command = [chromium_path, *_CHROMIUM_FLAGS, f"--user-data-dir={Path(directory, 'profile')}"]
        if sys.platform != "win32" and os.geteuid() == 0:
            command.append("--no-sandbox")  # Chromium does not start as root otherwise
        command.append(instrumented_path.as_uri())
        process = subprocess.run(command, capture_output=True, text=True, check=True, timeout=TIMEOUT_SECONDS)
    document_text = re.search(r"<html[^>]*>(.*)</html>", process.stdout, re.DOTALL)[1]
    result = json.loads(html.unescape(document_text))
    assert result["errors"] == []
    assert result["brokenImageCount"] == 0
    assert not result["overflowsWindow"]
    return result["returnValue"]


def open_data_uri(data_uri):
    """Return the content of a base64 data URI as a binary file object."""
    _, _, payload = data_uri.partition(",")
    return io.BytesIO(base64.b64decode(payload))
