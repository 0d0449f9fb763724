"""The input bill through Warmgate, LiteLLM and a random balancer, as a multiple of the least possible bill."""

import argparse
from pathlib import Path
from random import Random

from bench import chart
from bench.bill.ideal import least_bill, peak_tokens_a_minute
from bench.bill.trial import Trial
from bench.bill.workloads import CASES

UPSTREAMS = 4
GATEWAYS = {"warmgate": "Warmgate", "litellm": "LiteLLM", "random": "Random"}


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m bench.bill", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of {', '.join(CASES)} (default: all)")
    parser.add_argument("--litellm", metavar="PROGRAM", help="bin/litellm of a venv with litellm[proxy]")
    parser.add_argument("--only", choices=GATEWAYS, help="run one gateway")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--workers", type=int, default=1, help="Warmgate's worker processes")
    parser.add_argument("--no-limit-headers", action="store_true", help="the accounts send no rate-limit headers")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"there is no case {min(unknown)!r}")
    if options.only == "litellm" and not options.litellm:
        parser.error("--only litellm needs --litellm")
    return options


def measure(case, options):
    """Yields each gateway's name and its bill over the least possible one."""
    clients = case.make_clients(case.interface, Random(options.seed))
    least = least_bill(case.interface, clients)
    quota = case.overload and peak_tokens_a_minute(case.interface, clients) / case.overload / UPSTREAMS
    print(f"{case.title}: {sum(map(len, clients))} requests", flush=True)
    for name, title in GATEWAYS.items():
        if options.only not in (None, name) or (name == "litellm" and not options.litellm):
            continue
        with Trial(case, UPSTREAMS, tokens_a_minute=quota, sends_limit_headers=not options.no_limit_headers) as trial:
            if name == "warmgate":
                trial.start_warmgate(options.workers)
            elif name == "litellm":
                trial.start_litellm(options.litellm)
            outcome = trial.run(clients, options.seed)
            warnings = trial.warnings()
        print(
            f"  {title:9} {outcome.bill / least:5.2f}x the least bill; {outcome.refused_share:.1%} met a 429;"
            f" mean {outcome.mean_seconds:.1f} s, slowest {outcome.slowest_seconds:.1f} s;"
            f" the accounts refused {outcome.upstream_refusals} calls",
            flush=True,
        )
        for line in warnings:  # On a busy machine Redis can answer too late, and pins are then missed.
            print(f"    {line}")
        yield title, outcome.bill / least


def main():
    options = parse_options()
    bills = {CASES[name].title: dict(measure(CASES[name], options)) for name in options.cases or CASES}
    if options.chart:
        options.chart.write_text(chart.bar_panels(bills, "The input bill, as a multiple of the least possible one"))


if __name__ == "__main__":
    main()
