"""The plugin in a real napari. Qt's offscreen platform has no OpenGL, so the window opens on Xvfb."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest


@pytest.mark.skipif(not find_spec("napari"), reason="napari is not installed: it is in the extra [napari]")
@pytest.mark.skipif(not shutil.which("xvfb-run"), reason="no virtual display: .ci/run lists the Debian packages")
def test_session_in_a_real_viewer(stack_path, model_file, result, tmp_path):
    directories = {name: str(tmp_path) for name in ("XDG_CONFIG_HOME", "XDG_CACHE_HOME", "XDG_DATA_HOME")}
    script = [sys.executable, "-m", "tests.napari_plugin.viewer_session", stack_path, model_file, result]
    process = subprocess.run(
        ["xvfb-run", "--auto-servernum", *script],
        cwd=Path(__file__).parents[2],
        env=os.environ | directories | {"QT_QPA_PLATFORM": "xcb", "QT_API": "pyside6"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    output = process.stdout + process.stderr
    assert process.returncode == 0, output
    assert "Traceback" not in output  # Qt prints the exceptions of slots, and continues
