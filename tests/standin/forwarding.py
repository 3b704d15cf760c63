"""Let pytest run a test in a child process that has the stand-in.

The stand-in cannot be taken out of a process, and would draw other tests' fits to it.
The child is pytest too, with this module as a plugin, and serves one test at a time.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection

import pytest

from tests import standin

_CONNECTION = "STANDIN_CONNECTION"


def require_standin():
    """Skip the test if a tool is missing. In CI, on the right platform, fail."""
    if missing := standin.missing_tools():
        reason = f"the stand-in CUDA driver needs {' and '.join(missing)}"
        if os.environ.get("CI") and standin.is_supported():
            pytest.fail(reason)
        pytest.skip(reason)


class Child:
    """Starts at the first test, and again after a crash."""

    def __init__(self, root, arguments):
        self._root, self._arguments, self._process = root, arguments, None

    def _start(self):
        self._connection, theirs = multiprocessing.Pipe()
        self._output = tempfile.TemporaryFile("w+")  # noqa: SIM115 (stop closes it)
        plugins = ["-p", __name__, "-p", "no:cacheprovider"]
        variables = {_CONNECTION: str(theirs.fileno()), "PYTEST_ADDOPTS": ""}
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "pytest", "-q", *plugins, *self._arguments],
                cwd=self._root,
                env=standin.environment() | variables,
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
            )

    def run(self, node):
        """Give a test's outcome, and the text that goes with it."""
        if self._process is None:
            self._start()
        try:
            self._connection.send(node)
            return self._connection.recv()
        except (EOFError, ConnectionError):
            status = self._process.wait()
            self._output.seek(0)
            text = f"The stand-in's process ended with {status}:\n{self._output.read()}"
            self.stop()
            return "failed", text

    def stop(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._output.close()
            self._process = None


class ForwardedTest(pytest.Item):
    def __init__(self, *, child, place, **arguments):
        super().__init__(**arguments)
        self._child, self._place = child, place

    def runtest(self):
        require_standin()
        outcome, text = self._child.run(self.nodeid)
        if outcome == "failed":
            pytest.fail(text, pytrace=False)
        if outcome == "skipped":
            pytest.skip(text)

    def reportinfo(self):
        return self._place


def forward(config, items, is_forwarded, options):
    """Replace some of the items with ones that run in a child with these options."""
    files = dict.fromkeys(str(item.path) for item in items if is_forwarded(item))
    child = Child(config.rootpath, [*options, *files])
    config.add_cleanup(child.stop)
    for index, item in enumerate(items):
        if is_forwarded(item):
            items[index] = ForwardedTest.from_parent(
                item.parent, name=item.name, child=child, place=item.reportinfo()
            )


# The child's side.

_reports = []


def pytest_runtest_logreport(report):
    _reports.append(report)


def _outcome():
    for report in _reports:
        if report.failed:
            return (
                "failed",
                f"{report.longreprtext}\n{report.capstdout}{report.capstderr}",
            )
    for report in _reports:
        if report.skipped:
            reason = getattr(report, "wasxfail", None) or report.longrepr[2]
            return "skipped", reason.removeprefix("Skipped: ")
    return "passed", ""


def pytest_runtestloop(session):
    items = {item.nodeid: item for item in session.items}
    with Connection(int(os.environ.pop(_CONNECTION))) as connection:
        os.set_inheritable(connection.fileno(), False)
        while True:  # Until the parent ends this process.
            item = items[connection.recv()]
            _reports.clear()
            item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
            connection.send(_outcome())
