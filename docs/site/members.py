"""An extension for Griffe, which reads the package for mkdocstrings. It shows each class as `help()` would."""

import inspect
import re

import griffe

CHOICES = re.compile(r"(?<= : )\{(.*)\}")


class Members(griffe.Extension):
    def on_instance(self, *, obj, **_):
        """Write `{"a", "b"}` as `"a" or "b"`. Griffe would show the first as the default, whatever the signature."""
        if obj.docstring:
            obj.docstring.value = CHOICES.sub(lambda match: match[1].replace(", ", " or "), obj.docstring.value)

    def on_class_members(self, *, node, cls, agent, **_):
        """Keep the methods and properties, each with its own docstring or the one that it inherits."""
        for child in node.children:
            if child.is_attribute or child.is_class:  # a field, which the class's own docstring describes
                cls.del_member(child.name)
                continue
            if cls.members[child.name].is_alias:  # generated in another module, and so taken for an import
                cls.del_member(child.name)
                agent.inspect(child)
            member = cls.members[child.name]
            if child.name == "__init__":  # the class's own docstring describes it
                member.docstring = None
            elif member.docstring is None and (inherited := inspect.getdoc(child.obj)):
                member.docstring = griffe.Docstring(inherited, parent=member, parser="numpy")
