"""What `import rltui` gives: the commands, as functions."""

from rltui.api.checking import Report, check
from rltui.api.refusals import Refused
from rltui.api.running import Run, launch, open_run, runs
from rltui_engine.findings import Finding

__all__ = ["Finding", "Refused", "Report", "Run", "check", "launch", "open_run", "runs"]
