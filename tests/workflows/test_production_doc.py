"""The commands of docs/production.md, from a log to a server that swaps to an updated model."""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

DOC = (Path(__file__).parents[2] / "docs/production.md").read_text("utf-8")
BRIEF = "budget.minutes=600 budget.trials=1 searcher.members=[network] trainer.max_epochs=1"
BRIEFER = {
    "demo": ["rows=3000"],
    "fit": [
        *BRIEF.split(),
        "baselines=none",
        "workers=1",
        "features.memory=true",
        "features.history=0",
        "precision=fp32",
    ],
}


@pytest.mark.skipif(not shutil.which("curl"), reason="the page uses curl")
def test_its_commands_lead_to_a_server_with_the_updated_model(autoctr):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = "".join(re.findall(r"```sh\n(.*?)```", DOC, re.DOTALL)).replace("8000", str(port))
    answers, server = [], None
    try:
        for line in script.replace("\n  ", " ").replace("curl", "curl --noproxy '*'").splitlines():
            program, *words = shlex.split(line)
            if words[-1] == "&":
                server = subprocess.Popen(
                    [sys.executable, "-m", "autoctr_cli", *words[:-1]], cwd=autoctr.folder
                )
            elif program == "autoctr":
                autoctr(*words, *BRIEFER.get(words[0], ()))
            elif out := subprocess.check_output([program, *words], cwd=autoctr.folder, timeout=300):
                answers.append(json.loads(out))
    finally:
        if server:
            server.terminate()
            server.wait(60)
    health, ranking, observed, swapped = answers
    assert len(ranking["order"]) == 1
    assert 0 < ranking["probability"][0] < 1
    assert observed == {"observed": 1}
    assert (
        swapped["model"] == json.loads((autoctr.folder / "bundles/tuesday/bundle.json").read_text())["model"]
    )
    assert swapped["model"] != health["model"]
    assert json.loads((autoctr.folder / "models/tuesday/update.json").read_text())["comparison"]["interval"][
        "result"
    ]
