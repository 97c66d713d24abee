"""Following a page of the manual to the letter."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import chdir
from string import Template
from unittest.mock import patch

from typer.testing import CliRunner

from commands import ROOT
from forewarn.cli import app


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text(), re.DOTALL)


def follow(page, folder, lines=slice(None), **variables):
    """What each of Forewarn's commands printed. `variables` take the place of the page's own."""
    if not (folder / "examples").exists():
        (folder / "examples").symlink_to(ROOT / "examples")
    shown = {}
    with chdir(folder), patch.dict(os.environ):
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()[lines]:
            program, *arguments = shlex.split(Template(line).substitute(variables), comments=True)
            if program == "forewarn":
                result = CliRunner().invoke(
                    app, arguments, input="y\n" * (arguments[0] == "erase"), catch_exceptions=False
                )
                assert result.exit_code == 0, result.output
                shown[arguments[0]] = result.output
            elif program == "export":
                os.environ.update(each.split("=") for each in arguments)
            elif "=" not in program:
                subprocess.run([sys.executable if program == "python" else program, *arguments], check=True)
    return shown
