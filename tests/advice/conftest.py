import importlib
from pathlib import Path

import pytest

pytest.register_assert_rewrite("advice")

# A scene registers itself when its file is imported.
for _file in sorted(Path(__file__).parent.glob("*_scenes.py")):
    importlib.import_module(f"advice.{_file.stem}")
