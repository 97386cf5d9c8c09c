"""Times Stoker on throwaway servers, and prints one line for each measurement."""

import argparse
import os
import signal
import sys
import time
import traceback

from benchmarks import STORES
from benchmarks.bench import Bench, Unavailable
from benchmarks.cases import CASES


def parse(words):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help="default: all")
    parser.add_argument("--store", default=",".join(STORES), help="default: %(default)s")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size; 0.01 is a quick check")
    parser.add_argument("--payload", type=int, default=100, metavar="BYTES", help="for `peers`; default: %(default)s")
    parser.add_argument("--slots", type=int, default=100, metavar="N", help="for `peers`; default: %(default)s")
    parser.add_argument("--list", action="store_true", help="describe the cases")
    options = parser.parse_args(words)
    options.stores = options.store.split(",")
    for kind, given, known in ("case", options.cases, CASES), ("store", options.stores, STORES):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"there is no {kind} {unknown[0]!r}; choose from {', '.join(known)}")
    if not (0 < options.scale < 1000 and options.payload > 0 and options.slots > 0):
        parser.error("--scale, --payload and --slots must be above 0, and --scale below 1000")
    return options


def run(bench, name):
    """Says whether the case went without a fault."""
    bench.case, start = name, time.monotonic()
    try:
        CASES[name].measure(bench)
    except Unavailable as reason:
        bench.report(f"not run: {reason}")
    except Exception as error:
        bench.report(f"FAILED: {type(error).__name__}: {str(error).partition(chr(10))[0]}")
        traceback.print_exc()
        return False
    else:
        bench.report("(took)", seconds=time.monotonic() - start)
    return True


def main(words=None):
    options = parse(words)
    if options.list:
        for name, case in CASES.items():
            print(f"{name:<17}{case.measure.__doc__.splitlines()[0]}")
        return 0
    failed = []
    for store in None, *options.stores:
        with Bench(store, options) as bench:
            for name, case in CASES.items():
                if name in (options.cases or CASES) and store in case.stores and not run(bench, name):
                    failed.append(f"{name} on {store}" if store else name)
    if failed:
        print(f"failed: {', '.join(failed)}")
    return 1 if failed else 0


if __name__ == "__main__":
    for variable in [name for name in os.environ if name.startswith("STOKER_")]:
        del os.environ[variable]  # so that nothing reaches a real store or alert receiver
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers and workers are cleared away
    sys.exit(main())
