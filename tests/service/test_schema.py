"""Schemathesis sends every route what its OpenAPI schema allows, and what it does not."""

import os
import subprocess
import sys
from pathlib import Path

from tests.support.events import admission, vitals
from tests.support.processes import Service

CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)
HOOKS = Path(__file__).parents[1] / "support" / "schema_hooks.py"
EXAMPLES = os.environ.get("BSIWATCH_TEST_EXAMPLES", "4")
PHASES = "examples,fuzzing" if int(EXAMPLES) < 20 else "examples,coverage,fuzzing"


def test_no_answer_is_a_500_or_departs_from_the_schema(folder, ago):
    # Most requests name this patient, so that they reach past the 404.
    (folder / "schemathesis.toml").write_text(
        '[[operations]]\ninclude-path-regex = "^/v1/patients/.id./"\n'
        'parameters = { "path.id" = "p1", "query.authority" = "" }\n'
    )
    with Service(folder) as service:
        service.post([admission("p1", ago(2)), *vitals("p1", ago(1))])
        done = subprocess.run(
            [
                *(sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json"),
                *("--header", f"Authorization: Bearer {service.key}", "--checks", CHECKS),
                *("--max-examples", EXAMPLES, "--phases", PHASES, "--seed", "0", "--no-color"),
                *("--max-redirects", "0", "--request-timeout", "120"),
            ],
            cwd=folder,
            env=os.environ | {"NO_PROXY": "127.0.0.1", "SCHEMATHESIS_HOOKS": str(HOOKS)},
            capture_output=True,
            text=True,
        )
    print(done.stdout)
    assert (done.returncode, "Test cases" in done.stdout) == (0, True), done.stderr
    assert "failed with" not in service.log.read_text()
