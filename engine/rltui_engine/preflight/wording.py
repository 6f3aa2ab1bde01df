"""Adds to a finding what its rule can't know: the line that set a value, or whose key was typed."""

from rltui_engine.config.loading import Draft
from rltui_engine.findings import Finding, error


def draft_findings(draft: Draft) -> list[Finding]:
    """The mistakes made in writing the draft, with our name for each key of verl's or TRL's."""
    return [_with_hint(each, draft) if each.code == "unknown-key" else each for each in draft.findings]


def _with_hint(finding: Finding, draft: Draft) -> Finding:
    from rltui_engine.importers.hints import explain_foreign  # its tables are large, and seldom needed

    hint = explain_foreign(finding.keys[0])
    return with_origin(error(finding.code, hint, *finding.keys), draft) if hint else finding


def with_origin(finding: Finding, draft: Draft) -> Finding:
    if finding.severity == "note" or not finding.keys or finding.keys[0] not in draft.origins:
        return finding
    message = f"{finding.message} ({draft.origins[finding.keys[0]]})"
    return Finding(finding.severity, finding.code, finding.keys, message)
