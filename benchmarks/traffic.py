"""Serve simulated traffic with tossup's bandit and its rivals, and print the clicks that each loses.

    python benchmarks/traffic.py
    python benchmarks/traffic.py --runs 100 --only slates --policies tossup thompson

The clicks lost are the expected regret: the clicks that the best live arms for each visitor would earn on average, less
those of the arms that were shown. Every run is seeded, and gives each policy the same arms, visitors and batches.
"""

import argparse

import numpy as np

from traffic_policies import POLICIES, vowpalwabbit
from traffic_scenarios import SCENARIOS

RUNS = 30
VOWPAL_RUNS = 5  # it learns from one visitor at a time, so a run takes far longer

HEADINGS = {
    "tossup": "tossup",
    "epsilon-0.1": "ε-greedy, 0.1",
    "epsilon-0.02": "ε-greedy, 0.02",
    "thompson": "Textbook Thompson",
    "vowpal": "Vowpal Wabbit",
}


def clicks_lost(scenario, make_policy, seed):
    """The expected regret of one run."""
    traffic_rng, click_rng, policy_rng = np.random.default_rng(seed).spawn(3)
    batches = list(scenario.batches(traffic_rng))
    policy, visibility = make_policy(scenario, batches[0], policy_rng), np.array(scenario.visibility)
    lost = 0.0
    for batch in batches:
        shown = policy.choose(batch)
        chances = np.take_along_axis(batch.rates, shown, axis=1) * visibility
        policy.learn(batch, shown, click_rng.random(chances.shape) < chances)
        best_first = np.sort(batch.rates, axis=1)[:, ::-1]
        lost += (best_first[:, : len(visibility)] * visibility).sum() - chances.sum()
    return lost


def cell(scenario, make_policy, runs):
    """The mean over runs and its standard error. It is blank for no runs."""
    if not runs:
        return ""
    losses = [clicks_lost(scenario, make_policy, seed) for seed in range(runs)]
    return f"{np.mean(losses):,.0f} ± {np.std(losses, ddof=1) / np.sqrt(runs):,.0f}"


def print_row(cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=RUNS, help="for each scenario and policy (default: %(default)s)")
    parser.add_argument("--vowpal-runs", type=int, default=VOWPAL_RUNS, help="the most for it (default: %(default)s)")
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), help="these scenarios")
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=list(POLICIES))
    options = parser.parse_args(arguments)
    if min(options.runs, options.vowpal_runs) < 2:
        parser.error("a standard error needs two or more runs")

    runs = dict.fromkeys(POLICIES, options.runs)
    runs["vowpal"] = 0 if vowpalwabbit is None else min(options.runs, options.vowpal_runs)
    print_row(["Traffic", *(HEADINGS[policy] for policy in options.policies)])
    print_row(["---", *["---:"] * len(options.policies)])
    for name in options.only:
        scenario = SCENARIOS[name]
        print_row([scenario.title, *(cell(scenario, POLICIES[policy], runs[policy]) for policy in options.policies)])

    print(f"\nMean clicks lost in 14 days, with its standard error, over {options.runs} runs.")
    if "vowpal" in options.policies:
        print(f"Vowpal Wabbit has the first {runs['vowpal']}." if runs["vowpal"] else "Vowpal Wabbit is not installed.")


if __name__ == "__main__":
    main()
