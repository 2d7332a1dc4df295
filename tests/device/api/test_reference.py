import os
import re
import subprocess
import sys

from walnut_edge.api.problems import RequestCode
from walnut_edge.pipeline.faults import FaultCode

TOKEN = "a-token-for-the-tests"


def test_every_field_and_error_is_described(serve):
    """A new one needs a line in api/static/reference.toml."""
    document = serve().get("/openapi.json").json()
    undescribed = [
        f"{name}.{key}"
        for name, schema in document["components"]["schemas"].items()
        for key, field in schema.get("properties", {}).items()
        if not field["description"]
    ]
    assert undescribed == []
    statuses = {each["code"]: each["status"] for each in document["x-error-codes"] if each["description"]}
    assert set(statuses) == {*RequestCode, *FaultCode}
    assert (statuses["busy"], statuses["stale"], statuses["wedged"]) == (429, 503, None)


def test_the_guide_gives_this_daemons_limits_and_its_example_runs(serve, until):
    api = serve(source="demo", token=TOKEN, limits={"upload_mib": 7}, capture={"fps": 5})
    api.headers["authorization"] = f"Bearer {TOKEN}"
    guide = api.get("/openapi.json").json()["info"]["description"]
    assert "7 MiB" in guide and "needs a token" in guide and TOKEN not in guide
    [example] = re.findall(r"```python\n(.*?)```", guide, re.DOTALL)

    def run(token):
        environment = {"PATH": os.defpath, "WALNUT_URL": str(api.base_url), "WALNUT_TOKEN": token}
        done = subprocess.run(
            [sys.executable, "-c", example], env=environment, capture_output=True, text=True
        )
        return done.stdout + done.stderr

    assert run("wrong") == "unauthorized\n"
    until(lambda: run(TOKEN) == "not live\n")
