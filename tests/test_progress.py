"""When progress bars are shown, and what their first frame estimates."""

import io
import sys
from types import SimpleNamespace

import pytest

from splitgeo.base import progress
from tests.test_robustness import run_python


@pytest.mark.parametrize(
    "stream",
    [
        "io.StringIO(); sys.stderr.isatty = lambda: True",
        "type('OutStream', (io.StringIO,), {'__module__': 'ipykernel.iostream'})()",
    ],
    ids=["terminal", "notebook"],
)
def test_first_frame_estimates_remaining_time(stream, monkeypatch):
    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    code = f"""
        import io, sys, types
        from splitgeo.base import progress
        sys.stderr = {stream}
        items = []
        progress.time = types.SimpleNamespace(monotonic=lambda: len(items) / 2)
        for item in progress.track_progress(range(45), "Counting"):
            items.append(item)
        assert items == list(range(45))
        print(ascii(sys.stderr.getvalue().split("\\r")[1]))
    """
    assert "5/45 [00:02<00:20,  2.00it/s]" in run_python(code)


@pytest.mark.parametrize("stream", [io.StringIO(), None, SimpleNamespace(write=print)])
def test_non_interactive_stderr_gets_no_bar(stream, monkeypatch):
    monkeypatch.setattr(progress, "DELAY_SECONDS", -1)
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setitem(sys.modules, "tqdm", None)  # Importing tqdm raises ImportError.
    assert list(progress.track_progress(range(5), "Counting")) == [0, 1, 2, 3, 4]
