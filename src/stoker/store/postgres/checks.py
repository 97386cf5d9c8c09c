"""Judges the server's settings."""

from stoker.model.stored import Finding
from stoker.store.postgres.database import Database

_LONG_TRANSACTION = 300

_SETTINGS = {
    "fsync": Finding("trouble", "fsync is off, so a power cut can corrupt the database", "Set fsync = on."),
    "synchronous_commit": Finding(
        "warning", "synchronous_commit is off, so a crash can lose accepted jobs", "Set synchronous_commit = on."
    ),
    "full_page_writes": Finding(
        "warning", "full_page_writes is off, so a power cut can corrupt the database", "Set full_page_writes = on."
    ),
    "autovacuum": Finding("trouble", "autovacuum is off, so the queue will slow down", "Set autovacuum = on."),
}


def check(database: Database, notifies: bool) -> list[Finding]:
    with database.spare() as wire:
        [(release, standby, oldest, *values)] = wire.execute(
            "SELECT split_part(current_setting('server_version'), ' ', 1), pg_is_in_recovery(),"
            " (SELECT date_part('epoch', now() - min(xact_start)) FROM pg_stat_activity"
            "  WHERE datname = current_database() AND backend_type = 'client backend'"
            "  AND (backend_xid IS NOT NULL OR backend_xmin IS NOT NULL)), "
            + ", ".join(f"current_setting('{name}')" for name in _SETTINGS),
            database.timeout,
        )
    findings = [Finding("ok", f"PostgreSQL {release}, schema {database.schema}")]
    risks = [finding for finding, value in zip(_SETTINGS.values(), values, strict=True) if value == "off"]
    findings += risks or [Finding("ok", "commits are flushed to disk, and autovacuum is on")]
    if standby:
        findings.append(Finding("trouble", "the server is a read-only standby", "Point the URL at the primary."))
    if (oldest or 0) > _LONG_TRANSACTION:
        message = (
            f"a transaction has been open for {oldest / 60:.0f} minutes, which keeps vacuum from clearing the queue"
        )
        findings.append(Finding("warning", message, "Find it in pg_stat_activity and end it."))
    if notifies and not wire.direct:
        message = "a connection pooler is in use, so workers poll for new jobs"
        findings.append(Finding("ok", message, "For quicker starts, give workers a direct URL or set dispatch=."))
    return findings
