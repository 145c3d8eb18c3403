"""Starts programs in a framework's own environment, which `make test-frameworks` builds."""

import os
from pathlib import Path

from support import ROOT

HERE = Path(__file__).resolve().parent
EXAMPLES = ROOT / "examples" / "frameworks"
NO_TELEMETRY = {
    "AGENT_FRAMEWORK_USER_AGENT_DISABLED": "true",
    "AGNO_TELEMETRY": "false",
    "CREWAI_DISABLE_TELEMETRY": "true",
    "CREWAI_DISABLE_TRACKING": "true",
    "CREWAI_DISABLE_VERSION_CHECK": "true",
    "CREWAI_TRACING_ENABLED": "false",
    "LANGSMITH_TRACING": "false",
    "OTEL_SDK_DISABLED": "true",
}


def python_of(framework):
    return ROOT / ".venv-frameworks" / framework / "bin" / "python"


def example(setup, port):
    """An example and its arguments."""
    return [EXAMPLES / f"with_{setup.framework}.py", "identity", port, *(["--chunks"] if setup.chunks else [])]


def isolated(folder):
    """Options for a process that has no telemetry, network or credentials, and `folder` as its home."""
    imports = os.pathsep.join(map(str, (HERE / "offline", EXAMPLES)))
    return {"cwd": folder, "env": {"HOME": str(folder), "PYTHONPATH": imports, **NO_TELEMETRY}}
