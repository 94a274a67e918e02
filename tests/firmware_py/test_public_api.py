"""The lazily imported API of `tactum` and `tactum_host`."""

import subprocess
import sys

import pytest

import tactum
import tactum_host


@pytest.mark.parametrize(("package", "name"), [(tactum, "Library"), (tactum_host, "learn")])
def test_dir_lists_api_and_every_name_resolves(package, name):
    assert name in dir(package)
    assert all(callable(getattr(package, listed_name)) for listed_name in dir(package))


def test_import_does_not_load_numpy():
    script = "import sys, tactum, tactum_host; tactum.UserError; sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
