from pathlib import Path
from typing import NamedTuple

import pytest

from oddgraph.cli.main import main


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def run_cli(capsys, tmp_path, monkeypatch):
    """A function that runs a command in a temporary directory with ``edges.csv`` and ``nodes.csv``.

    The graph is two triangles joined by the edge c-d. The triangle d-e-f is anomalous.
    """
    monkeypatch.chdir(tmp_path)
    Path("edges.csv").write_text("source,target,weight\na,b,1\nb,c,2\nc,a,3\nc,d,4\nd,e,5\ne,f,6\nf,d,7\n")
    Path("nodes.csv").write_text(
        "id,p,cases,population,known\n"
        "a,0.5,1,100,0\nb,0.9,2,100,0\nc,0.4,1,100,0\nd,0.01,9,100,1\ne,0.01,8,100,1\nf,0.01,9,100,1\n"
    )

    def run_command(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        return CommandResult(exit_info.value.code, *capsys.readouterr())

    return run_command
