"""Every public call documents its parameters and its result, in numpydoc."""

import inspect
import pkgutil
from functools import cached_property

import pytest
from numpydoc.docscrape import NumpyDocString

MODULES = [
    "tossup",
    "tossup.bandit",
    "tossup.bayesian_testing",
    "tossup.bayesian_testing.experiments",
    "tossup.bayesian_testing.metrics",
    "tossup.bayesian_testing.metrics.evaluation",
    "tossup.bayesian_testing.metrics.posteriors",
    "tossup.bayesian_testing.utilities",
    "tossup.comparison",
    "tossup.decision",
    "tossup.distributions",
    "tossup.inference",
    "tossup.particles",
    "tossup.planning",
    "tossup.plot",
    "tossup.random",
    "tossup.stop",
    "tossup.tables",
]
RESULTS = {
    "Analysis",
    "Comparison",
    "Contrast",
    "Decision",
    "Health",
    "LeaveOneOut",
    "Plan",
    "PolicyValue",
    "Pooled",
    "Recommendation",
    "Simulation",
    "Summary",
    "Tradeoff",
}


def is_ours(thing):
    return (getattr(thing, "__module__", None) or "").partition(".")[0] == "tossup"


def public_names(module):
    """Its `__all__`, or without one, whatever `import *` would give."""
    return getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])


def public_api():
    """Calls and properties by name. A method is listed for each class that has it, inherited or not."""
    calls, properties = {}, {}
    for module in map(pkgutil.resolve_name, MODULES):
        for name in public_names(module):
            thing = getattr(module, name)
            if not (callable(thing) and is_ours(thing)):
                continue
            if not hasattr(module, "__all__") and thing.__module__ != module.__name__:
                continue
            label = f"{thing.__module__}.{name}"
            calls[label] = thing
            for base in filter(is_ours, reversed(getattr(thing, "__mro__", ()))):
                for attribute, member in vars(base).items():
                    if attribute.startswith("_") and attribute != "__call__":
                        continue
                    if isinstance(member, property | cached_property):
                        properties[f"{label}.{attribute}"] = member
                    elif inspect.isroutine(member) and callable(getattr(thing, attribute)):
                        calls[f"{label}.{attribute}"] = getattr(thing, attribute)
    return calls, properties


CALLS, PROPERTIES = public_api()


def signature(call):
    try:
        return inspect.signature(call)
    except ValueError:  # a warning takes its constructor from the builtins
        assert issubclass(call, Warning)
        return inspect.Signature()


def faults(call):
    """What is missing from a call's docstring, or wrong in it."""
    doc, declared = NumpyDocString(inspect.getdoc(call) or ""), signature(call)
    if not "".join(doc["Summary"]).strip():
        yield "no summary"

    # Users read the results rather than build them, so those list their fields as attributes.
    entries = doc["Parameters"] or (doc["Attributes"] if call.__name__ in RESULTS else [])
    named = [name.strip(" *\\") for entry in entries for name in entry.name.split(",")]
    expected = [name for name in declared.parameters if name != "self"]
    if call.__name__ in RESULTS and not doc["Parameters"]:
        expected = [name for name in expected if not name.startswith("_")]
        named = [name for name in named if name in expected]
    if sorted(named) != sorted(expected):
        yield f"documents {named}, but takes {expected}"

    for entry in [*entries, *doc["Returns"], *doc["Yields"]]:
        if not entry.type:
            yield f"no type for {entry.name}"
        if not "".join(entry.desc).strip():
            yield f"no description for {entry.name or entry.type}"

    # A generated signature leaves out the annotations, and a compiled method has none.
    annotation = None if inspect.isclass(call) else getattr(call, "__annotations__", {}).get("return")
    returns = annotation not in (None, "None", "NoReturn")
    if returns and not (doc["Returns"] or doc["Yields"]):
        yield "no Returns"


@pytest.mark.parametrize("name", CALLS)
def test_a_call_documents_its_parameters_and_result(name):
    assert list(faults(CALLS[name])) == []


@pytest.mark.parametrize("name", PROPERTIES)
def test_a_property_has_a_description(name):
    assert inspect.getdoc(PROPERTIES[name])


def test_the_walk_reaches_the_results():
    assert {name.rpartition(".")[2] for name in CALLS} >= RESULTS


def test_faults_are_found():
    def call(a, b) -> int:
        """A summary.

        Parameters
        ----------
        a : int
        c
            Not in the signature.
        """

    assert list(faults(call)) == [
        "documents ['a', 'c'], but takes ['a', 'b']",
        "no description for a",
        "no type for c",
        "no Returns",
    ]
