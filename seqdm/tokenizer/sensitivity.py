"""Find what a chat template looks for in a message, so that most messages can skip Jinja.

The template is rendered once with placeholders for the messages, and reports each operation that it
applies to one. If all those operations are known, a message that lacks what they look for takes
the same path through the template, and is copied to the same places. It can then be substituted
for its placeholder.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import jinja2
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jinja2 import nodes
from jinja2.visitor import NodeTransformer

_REPORT = "seqdm_report"  # the name of the filter, and of the variable that it reports to
_FUNCTIONS = {"namespace", "range", "raise_exception", "strftime_now"}
# A use is named by its filter, its test or its method, or else by its kind of Jinja node. The uses
# in the next four sets do the same with any message that is not empty.
_PASSING_ON = {
    *("Add", "And", "Or", "Not", "If", "CondExpr", "Assign", "List", "Tuple", "macro argument"),
    *("default", "is defined", "is undefined", "is none", "is string", "is mapping"),
    *("is iterable", "is sequence"),
}
_WRITING = {"Output", "Concat", "string"}
_ON_LISTS = {"For", "Getattr", "Getitem", "length", "first", "last", "list", "reverse"}
_ON_DICTS = {"Getattr", "Getitem", "get", "in", "notin"}  # none of which sees the keys' order
# These change only a message with white space at an end, or one with the text that is looked for.
_TRIMMING = {"trim", "strip", "lstrip", "rstrip"}
_SEARCHING = {"in", "notin", "eq", "ne", "startswith", "endswith", "split", "replace"}
_OUTER_SPACE = r"^[\s\v\x1c-\x1f\x85\pZ]|[\s\v\x1c-\x1f\x85\pZ]$"  # as `str.strip` has it


@dataclass
class Sensitivity:
    """What would make a template treat a message differently from these placeholders."""

    placeholders: list[str]
    always_renders: bool = False  # whether every message must go through Jinja
    trims: bool = False  # whether it strips white space off a message
    searched_texts: set[str] = field(default_factory=set)  # what it searches a message for

    def affects(self, messages: pa.Array) -> np.ndarray:
        """Return True for each message that must go through Jinja."""
        affected = (np.asarray(pc.binary_length(messages)) == 0) | self.always_renders
        if self.trims:
            affected |= np.asarray(pc.match_substring_regex(messages, _OUTER_SPACE))
        for text in self.searched_texts:
            affected |= np.asarray(pc.match_substring(messages, text))
        return affected

    def record(self, value: Any, use: str, constants: list[Any]) -> None:
        """Take account of one use of a value. `constants` are the other operands of that use."""
        self.always_renders |= hasattr(value, "__html__")  # such a text escapes what is added to it
        if use in _PASSING_ON or not self._may_hold_message(value):
            return
        if not isinstance(value, str):
            self.always_renders |= use not in (_ON_DICTS if isinstance(value, dict) else _ON_LISTS)
        elif use in _TRIMMING and all(str(constant).isspace() for constant in constants):
            self.trims = True
        elif use in _SEARCHING and value in self.placeholders and _is_absent(constants[:1], value):
            self.searched_texts.add(constants[0])
        elif use not in _WRITING:
            self.always_renders = True

    def _may_hold_message(self, value: Any) -> bool:
        match value:
            case str():
                return any(placeholder in value for placeholder in self.placeholders)
            case dict():
                return self._may_hold_message(list(value.items()))
            case list() | tuple():
                return any(map(self._may_hold_message, value))
        return not isinstance(value, int | float | range | jinja2.Undefined | None)


class WatchedTemplate:
    """A chat template that is rewritten to report each use of a value as it renders."""

    def __init__(
        self, environment: jinja2.Environment, text: str, template_globals: dict[str, Any]
    ) -> None:
        environment.filters[_REPORT] = _report
        tree = environment.parse(text)
        self._template = None
        # These nodes change text that is not their operand, so that use would go unreported.
        has_block_filter = not all(node.node for node in tree.find_all(nodes.Filter))
        if has_block_filter or tree.find(nodes.CallBlock) or tree.find(nodes.EvalContextModifier):
            return
        tree = _Reporting({macro.name for macro in tree.find_all(nodes.Macro)}).visit(tree)
        self._template = environment.from_string(
            tree.set_environment(environment), template_globals
        )

    def sensitivity(self, placeholders: list[str], runs: Iterable[dict[str, Any]]) -> Sensitivity:
        """Render the template with each run's variables, and return what it looked for."""
        if not self._template:
            return Sensitivity(placeholders, always_renders=True)
        sensitivity = Sensitivity(placeholders)
        try:
            for variables in runs:
                self._template.render(variables | {_REPORT: sensitivity})
        except (jinja2.TemplateError, TypeError, ValueError):
            # The template may refuse a placeholder, and yet take a real message.
            sensitivity.always_renders = True
        return sensitivity


class _Reporting(NodeTransformer):
    """A rewriter of Jinja's syntax tree, which wraps every operand in the reporting filter."""

    def __init__(self, macros: set[str]) -> None:
        self._macros = macros | {"namespace", "dict"}

    def generic_visit(self, node: nodes.Node, *use: Any) -> nodes.Node:
        """Wrap a node's operands. A mere part of a node, such as a keyword, inherits its `use`."""
        if isinstance(node, nodes.Expr | nodes.Stmt) and not isinstance(node, nodes.Slice):
            use = self._use_by(node)
        return self._with_reports(node, use)

    def visit_Call(self, node: nodes.Call, *_: Any) -> nodes.Node:
        """Wrap a call's arguments. Calling a method counts as a use of its object."""
        called, use = node.node, self._use_by(node)
        self._with_reports(node, use, exclude=("node",))
        if isinstance(called, nodes.Getattr):
            called.node = self._reported(called.node, (called.attr, use[1]))
        elif getattr(called, "name", None) not in self._macros | _FUNCTIONS:
            node.node = self._reported(called, ("Call", []))
        return node

    def _use_by(self, node: nodes.Node) -> tuple[str, list[Any]]:
        """Return the name of what a node does to its operands, and its constant operands."""
        match node:
            case nodes.Filter():
                return node.name, _constants(_arguments(node))
            case nodes.Test():
                return f"is {node.name}", []
            case nodes.Call(node=nodes.Name(name=name)) if name in self._macros:
                return "macro argument", []
            case nodes.Call():
                return "Call", _constants(_arguments(node))
            case nodes.Compare(expr=nodes.Const(value=str()), ops=[other]):
                return other.op, _constants([node.expr])
            case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne", expr=nodes.Const(value=""))]):
                return "If", []  # comparing with "" only tests for emptiness, as `if` does
            case nodes.Compare(ops=[nodes.Operand(op="eq" | "ne") as other]):
                return other.op, _constants([other.expr])
        return type(node).__name__, []

    def _with_reports(
        self, node: nodes.Node, use: tuple[Any, ...], exclude: tuple[str, ...] = ()
    ) -> nodes.Node:
        """Wrap each child of the node, in place."""
        for name, value in node.iter_fields(exclude):
            if isinstance(value, list):
                setattr(node, name, [self._reported(child, use) for child in value])
            else:
                setattr(node, name, self._reported(value, use))
        return node

    def _reported(self, node: Any, use: tuple[Any, ...]) -> Any:
        """Return the rewritten node, inside the reporting filter if it is a value to be read."""
        if not isinstance(node, nodes.Node):
            return node
        node = self.visit(node, *use)
        is_assigned = isinstance(node, nodes.NSRef) or getattr(node, "ctx", "load") != "load"
        if is_assigned or not isinstance(node, nodes.Expr) or isinstance(node, nodes.Slice):
            return node
        return nodes.Filter(node, _REPORT, list(map(nodes.Const, use)), [], None, None)


@jinja2.pass_context
def _report(context: jinja2.runtime.Context, value: Any, use: str, constants: list[Any]) -> Any:
    context[_REPORT].record(value, use, constants)
    return value


def _arguments(node: nodes.Filter | nodes.Call) -> list[nodes.Node]:
    return [*node.args, *node.kwargs, *filter(None, (node.dyn_args, node.dyn_kwargs))]


def _constants(operands: list[nodes.Node]) -> list[Any]:
    """Return each operand's value, or None for one that is computed as the template runs."""
    return [node.value if isinstance(node, nodes.Const) else None for node in operands]


def _is_absent(constants: list[Any], placeholder: str) -> bool:
    """Return True if a constant text is looked for, and the placeholder lacks it."""
    return any(isinstance(text, str) and text not in placeholder for text in constants)
