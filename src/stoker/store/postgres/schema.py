"""The SQL files as migrations, and the signatures of the functions that they define."""

import re
from functools import cache
from itertools import groupby

_MACROS = {
    "@pinned": "\nSET plan_cache_mode = force_generic_plan SET jit = off"
    " SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off"
    "\nSET enable_hashjoin = off SET enable_mergejoin = off SET enable_memoize = off",
    "@churn": "autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000,"
    " autovacuum_vacuum_cost_delay = 0, vacuum_index_cleanup = on",
}

# One round trip, so a client that stalls never holds the lock.
_SCRIPT = """\
BEGIN ISOLATION LEVEL READ COMMITTED;
DO $migrate$ BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('@schema migrate', 0));
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN
    CREATE SCHEMA @schema;
END IF;
IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'migrations') THEN
    CREATE TABLE @schema.migrations (version int8 PRIMARY KEY, applied timestamptz NOT NULL DEFAULT now());
END IF;
{steps}
END $migrate$;
COMMIT;
"""
_STEP = """
IF NOT EXISTS (SELECT FROM @schema.migrations WHERE version = {version}) THEN

{sql}
INSERT INTO @schema.migrations (version) VALUES ({version});
END IF;
"""


@cache
def migrations() -> dict[int, str]:
    """A migration is all the files whose names start with its number."""
    from importlib.resources import files  # slow to import

    paths = sorted(files(__package__).joinpath("sql").iterdir(), key=lambda path: path.name)
    numbered = groupby(paths, key=lambda path: int(path.name[:3]))
    return {version: "\n".join(path.read_text("utf-8") for path in group) for version, group in numbered}


def script(name: str) -> str:
    """Brings the schema of this name up to date from any earlier version."""
    steps = "".join(_STEP.format(version=version, sql=sql) for version, sql in migrations().items())
    sql = _SCRIPT.format(name=name, steps=steps)
    for macro, text in {**_MACROS, "@schema": f'"{name}"'}.items():
        sql = sql.replace(macro, text)
    return sql


@cache
def parameter_types(function: str) -> dict[str, str]:
    """The SQL type of each parameter, by its name without the "p_"."""
    signatures = re.findall(rf"FUNCTION @schema\.{function}\(([^)]*)\)", "".join(migrations().values()))
    return dict(re.findall(r"\bp_(\w+) ([\w\[\]]+)", signatures[-1]))


@cache
def call_sql(schema: str, function: str, names: tuple[str, ...], placeholder: str) -> str:
    """`placeholder` is formatted with each parameter's position, counted from 1."""
    types = parameter_types(function)
    arguments = (f"p_{name} => CAST({placeholder.format(n)} AS {types[name]})" for n, name in enumerate(names, 1))
    return f'SELECT * FROM "{schema}".{function}({", ".join(arguments)})'
