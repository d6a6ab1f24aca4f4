"""A MkDocs hook that makes the API reference, with every public name of the modules below.

mkdocstrings fills the pages from the docstrings. They are made here, so that no list of names has to be kept by hand.
"""

import inspect
import pkgutil
import re

from mkdocs.structure.files import File

import tossup

# A name is shown on the first page that has it, so `tossup` itself comes last and takes the rest.
MODULES_BY_TITLE = {
    "Distributions": ["tossup.distributions"],
    "Comparing": ["tossup.comparison"],
    "Deciding": ["tossup.decision"],
    "Tables": ["tossup.tables"],
    "Planning": ["tossup.planning"],
    "Stopping rules": ["tossup.stop"],
    "Bandits": ["tossup.bandit"],
    "Inference": ["tossup.inference"],
    "Particles": ["tossup.particles"],
    "Random draws": ["tossup.random"],
    "Plots": ["tossup.plot"],
    "The drop-in": [
        "tossup.bayesian_testing",
        "tossup.bayesian_testing.metrics",
        "tossup.bayesian_testing.metrics.evaluation",
        "tossup.bayesian_testing.metrics.posteriors",
        "tossup.bayesian_testing.utilities",
    ],
    "Other names": ["tossup"],
}
INTRODUCTION = "The examples assume `import tossup as ts`. All calls follow the [conventions](../api.md#conventions)."


def page_path(title):
    return f"reference/{title.lower().replace(' ', '-')}.md"


def public_calls(module_name):
    """The functions and classes in a module's `__all__`, or without one, those that it defines."""
    module = pkgutil.resolve_name(module_name)
    defined = [name for name, thing in vars(module).items() if inspect.getmodule(thing) is module]
    names = [name for name in getattr(module, "__all__", defined) if not name.startswith("_")]
    return {name: getattr(module, name) for name in names if callable(getattr(module, name))}


def entries_by_title():
    """The full names on each page. Those in `tossup` itself go by that name, and come first."""
    entries, seen = {}, set()
    for title, modules in MODULES_BY_TITLE.items():
        functions, classes, others = [], [], []
        for module in modules:
            for name, call in public_calls(module).items():
                if call in seen:
                    continue
                seen.add(call)
                if getattr(tossup, name, None) is not call:
                    others.append(f"{module}.{name}")
                elif inspect.isclass(call):
                    classes.append(f"tossup.{name}")
                else:
                    functions.append(f"tossup.{name}")
        entries[title] = functions + classes + others
    return entries


def on_config(config):
    section = next(entry["API"] for entry in config.nav if "API" in entry)
    section.extend({title: page_path(title)} for title in MODULES_BY_TITLE)


def on_files(files, config):
    for title, names in entries_by_title().items():
        parts = [f"# {title}", INTRODUCTION, *(f"::: {name}" for name in names)]
        files.append(File.generated(config, page_path(title), content="\n\n".join(parts)))
    return files


def on_page_markdown(markdown, page, **_):
    """Link the names in the first column of the overview's tables to their entries."""
    if page.file.src_uri != "api.md":
        return markdown
    targets = {module: page_path(title) for title, modules in MODULES_BY_TITLE.items() for module in modules}
    for title, names in entries_by_title().items():
        targets |= {name: f"{page_path(title)}#{name}" for name in names}

    def link_name(code):
        target = targets.get(f"tossup.{code[1]}")
        return f"[{code[0]}]({target})" if target else code[0]

    def link_cell(cell):
        return re.sub(r"`([\w.]+)[^`]*`", link_name, cell[0])

    return re.sub(r"^\|[^|]*", link_cell, markdown, flags=re.MULTILINE)
