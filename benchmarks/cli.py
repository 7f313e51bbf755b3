"""Compares how long the everyday commands take in two installs of Allot, against one site.

    python benchmarks/cli.py --against OTHER/.venv/bin/allot [--tls] [--tiny]

The two take turns, so that a change in the machine's load affects both. CPU time is that of the command's process.
Both get a fresh cache of bytecode, which a first round fills, so that neither is timed while it compiles its source.
"""

import argparse
import os
import resource
import statistics
import subprocess
import time

from support.sites import ALLOT, allot_up


def completing(words):
    """The variables with which bash asks for completions of the last word."""
    return {"_ALLOT_COMPLETE": "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(words.count(" "))}


def timed(program, arguments, env, folder):
    """Returns the wall time and the CPU time of one command, in milliseconds."""
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(
        [program, *arguments], env=env, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True
    )
    wall, after = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    return 1000 * wall, 1000 * (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--against", default=ALLOT, help="the other install's `allot`; by default this one")
    parser.add_argument("--rounds", type=int, default=11)
    parser.add_argument("--tls", action="store_true", help="reach the site over TLS")
    parser.add_argument("--tiny", action="store_true", help="one round, to see that it works")
    options = parser.parse_args()
    with allot_up("--virtual", "1x8", *(["--tls"] if options.tls else [])) as site:
        env = os.environ | {"ALLOT_URL": site.url, "ALLOT_TOKEN": site.token, "XDG_CONFIG_HOME": str(site.folder)}
        timed(ALLOT, ["run", "--scratch", "--", "echo", "hello"], env, site.folder)
        # `allot jobs` lists 50. These wait for a day, so that they use no CPU.
        timed(ALLOT, ["sweep", "--scratch", "--grid", "n=1..50", "--not-before", "1d", "true", "{n}"], env, site.folder)
        if not options.tiny:
            env |= {"PYTHONPYCACHEPREFIX": str(site.folder / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}
        cases = {
            "run --scratch -- true": (["run", "--scratch", "--", "true"], {}),
            "jobs": (["jobs"], {}),
            "logs": (["logs", "1"], {}),
            "why": (["why", "2"], {}),
            "cancel": (["cancel", "3"], {}),
            "completing a job": ([], completing("allot logs 1")),
            "completing a flag": ([], completing("allot run --gp")),
            "completing a command": ([], completing("allot j")),
            "--help": (["--help"], {}),
        }
        print(f"{'median, ms':24}{'wall':>7}{'other':>7}{'ratio':>7}{'CPU':>9}{'other':>7}{'ratio':>7}")
        for name, (arguments, variables) in cases.items():
            rounds = [
                [timed(program, arguments, env | variables, site.folder) for program in (ALLOT, options.against)]
                for _ in range(1 if options.tiny else 1 + options.rounds)
            ][-options.rounds :]
            (wall, cpu), (other_wall, other_cpu) = (
                map(statistics.median, zip(*times, strict=True)) for times in zip(*rounds, strict=True)
            )
            print(f"{name + ':':24}{wall:7.0f}{other_wall:7.0f}{wall / other_wall:7.2f}", end="")
            print(f"{cpu:9.0f}{other_cpu:7.0f}{cpu / other_cpu:7.2f}", flush=True)


if __name__ == "__main__":
    main()
