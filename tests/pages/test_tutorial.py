import os
import re
import subprocess
import sys
from pathlib import Path

from tests.cli.manual import DOCS, examples
from tests.harness import clean_environment, free_port
from tests.pages.support import Page


def test_the_tutorial_runs_as_written(tmp_path):
    serve, *commands = examples("tutorial.md", "sh").splitlines()
    shell = {
        "cwd": tmp_path,
        "env": clean_environment(
            ACCOUNTANT_HOME=str(tmp_path / "home"),
            ACCOUNTANT_ADDRESS=f"127.0.0.1:{free_port()}",
            PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        ),
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "text": True,
    }
    script = "\n".join(["""trap 'echo "Status $?: $BASH_COMMAND"' ERR""", *commands])
    with subprocess.Popen(["bash", "-c", f"exec {serve}"], **shell) as server:
        try:
            assert server.stdout.readline().startswith("Listening")
            printed = subprocess.run(
                ["bash", "-c", script], stderr=subprocess.STDOUT, **shell
            ).stdout
        finally:
            server.terminate()

    [refused] = [command for command in commands if "MEDIAN" in command]
    assert re.findall(r"^Status .*", printed, re.MULTILINE) == [f"Status 3: {refused}"], printed
    assert "Sandbox: these rows are made up" in printed
    for line in examples("tutorial.md", "toml").splitlines():
        assert line in (tmp_path / "hie.toml").read_text()

    def first_answer(column, text):
        return float(re.search(rf"^ *{column} +95% interval\n *(\S+)", text, re.MULTILINE)[1])

    # Each margin is over ten standard deviations of the noise, plus the page's own error.
    tutorial = (DOCS / "tutorial.md").read_text(encoding="utf-8")
    for column, margin in {"mean_age": 2, "chronic": 0.04}.items():
        assert abs(first_answer(column, printed) - first_answer(column, tutorial)) < margin
    callers = Page((tmp_path / "hie.html").read_text()).rows["caller-list"]
    assert [caller[0] for caller in callers] == ["research", "admin"]
    if "Warning for" in printed:  # a check's rare false alarm changes what later queries share
        return
    for line in examples("tutorial.md", "text").splitlines():
        if line.startswith(("Cost", "Refused", "Wrote")):  # the rest is noisy
            assert line in printed
    assert callers == [
        ["research", "73.0%", "4", "1", "12.0%", "1"],
        ["admin", "5.0%", "1", "0", "0.0%", "0"],
    ]
