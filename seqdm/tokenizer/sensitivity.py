"""Learn what a chat template looks for in a message, by watching it render stand-ins.

Each value that the template uses is reported, with the use that it is put to. If all uses of the
stand-ins are known ones, any message without what was looked for takes the same way through the
template, and is copied to the same places. So the template need not be rendered for that message.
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
# A use is named by its filter, its test or its method, or else by its kind of Jinja node.
_PASSING_ON = {
    *("Add", "And", "Or", "Not", "If", "CondExpr", "Assign", "List", "Tuple", "macro argument"),
    *("default", "is defined", "is undefined", "is none", "is string", "is mapping"),
    *("is iterable", "is sequence"),
}
_WRITING = {"Output", "Concat", "string"}
_ON_LISTS = {"For", "Getattr", "Getitem", "length", "first", "last", "list", "reverse"}
_ON_DICTS = {"Getattr", "Getitem", "get", "in", "notin"}  # none of which sees the keys' order
_TRIMMING = {"trim", "strip", "lstrip", "rstrip"}
_SEARCHING = {"in", "notin", "eq", "ne", "startswith", "endswith", "split", "replace"}
_OUTER_SPACE = r"^[\s\v\x1c-\x1f\x85\pZ]|[\s\v\x1c-\x1f\x85\pZ]$"  # as Python knows it


@dataclass
class Sensitivity:
    """What makes a template treat a message otherwise than it did these stand-ins."""

    stand_ins: list[str]
    always_renders: bool = False  # whether every message must go through Jinja
    trims: bool = False
    searched_texts: set[str] = field(default_factory=set)

    def affects(self, messages: pa.Array) -> np.ndarray:
        """True for each message that the template must render itself."""
        found = (np.asarray(pc.binary_length(messages)) == 0) | self.always_renders
        if self.trims:
            found |= np.asarray(pc.match_substring_regex(messages, _OUTER_SPACE))
        for text in self.searched_texts:
            found |= np.asarray(pc.match_substring(messages, text))
        return found

    def note(self, value: Any, use: str, constants: list[Any]) -> None:
        """`constants` are the other operands of that use."""
        self.always_renders |= hasattr(value, "__html__")  # such a text escapes what is added to it
        if use in _PASSING_ON or not self._may_hold_message(value):
            return
        if not isinstance(value, str):
            self.always_renders |= use not in (_ON_DICTS if isinstance(value, dict) else _ON_LISTS)
        elif use in _TRIMMING and all(str(one).isspace() for one in constants):
            self.trims = True
        elif use in _SEARCHING and value in self.stand_ins and _is_absent(constants[:1], value):
            self.searched_texts.add(constants[0])
        elif use not in _WRITING:
            self.always_renders = True

    def _may_hold_message(self, value: Any) -> bool:
        match value:
            case str():
                return any(stand_in in value for stand_in in self.stand_ins)
            case dict():
                return self._may_hold_message(list(value.items()))
            case list() | tuple():
                return any(map(self._may_hold_message, value))
        return not isinstance(value, int | float | range | jinja2.Undefined | None)


class WatchedTemplate:
    def __init__(self, environment: jinja2.Environment, text: str, known: dict[str, Any]) -> None:
        environment.filters[_REPORT] = _report
        tree = environment.parse(text)
        self._template = None
        # These change text that is no operand of theirs, so they would not report it.
        has_block_filter = not all(one.node for one in tree.find_all(nodes.Filter))
        if has_block_filter or tree.find(nodes.CallBlock) or tree.find(nodes.EvalContextModifier):
            return
        tree = _Reporting({macro.name for macro in tree.find_all(nodes.Macro)}).visit(tree)
        self._template = environment.from_string(tree.set_environment(environment), known)

    def sensitivity(self, stand_ins: list[str], runs: Iterable[dict[str, Any]]) -> Sensitivity:
        """`runs` has the variables of each rendering."""
        if not self._template:
            return Sensitivity(stand_ins, always_renders=True)
        found = Sensitivity(stand_ins)
        try:
            for variables in runs:
                self._template.render(variables | {_REPORT: found})
        except (jinja2.TemplateError, TypeError, ValueError):
            # The template may refuse a stand-in, and yet take a real message.
            found.always_renders = True
        return found


class _Reporting(NodeTransformer):
    """Passes the operands of every node through the reporting filter."""

    def __init__(self, macros: set[str]) -> None:
        self._macros = macros | {"namespace"}

    def generic_visit(self, node: nodes.Node, *use: Any) -> nodes.Node:
        """A node that is no more than a part of its parent, such as a keyword, is given its use."""
        if isinstance(node, nodes.Expr | nodes.Stmt) and not isinstance(node, nodes.Slice):
            use = self._use_by(node)
        return self._with_reports(node, use)

    def visit_Call(self, node: nodes.Call, *_: Any) -> nodes.Node:
        """A method's call is a use of its object."""
        called, use = node.node, self._use_by(node)
        self._with_reports(node, use, exclude=("node",))
        if isinstance(called, nodes.Getattr):
            called.node = self._reported(called.node, (called.attr, use[1]))
        elif getattr(called, "name", None) not in self._macros | _FUNCTIONS:
            node.node = self._reported(called, ("Call", []))
        return node

    def _use_by(self, node: nodes.Node) -> tuple[str, list[Any]]:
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
        for name, value in node.iter_fields(exclude):
            if isinstance(value, list):
                setattr(node, name, [self._reported(one, use) for one in value])
            else:
                setattr(node, name, self._reported(value, use))
        return node

    def _reported(self, node: Any, use: tuple[Any, ...]) -> Any:
        if not isinstance(node, nodes.Node):
            return node
        node = self.visit(node, *use)
        is_assigned = isinstance(node, nodes.NSRef) or getattr(node, "ctx", "load") != "load"
        if is_assigned or not isinstance(node, nodes.Expr) or isinstance(node, nodes.Slice):
            return node
        return nodes.Filter(node, _REPORT, list(map(nodes.Const, use)), [], None, None)


@jinja2.pass_context
def _report(context: jinja2.runtime.Context, value: Any, use: str, constants: list[Any]) -> Any:
    context[_REPORT].note(value, use, constants)
    return value


def _arguments(node: nodes.Filter | nodes.Call) -> list[nodes.Node]:
    return [*node.args, *node.kwargs, *filter(None, (node.dyn_args, node.dyn_kwargs))]


def _constants(operands: list[nodes.Node]) -> list[Any]:
    """None stands for an operand that is worked out as the template runs."""
    return [one.value if isinstance(one, nodes.Const) else None for one in operands]


def _is_absent(constants: list[Any], stand_in: str) -> bool:
    """Whether a text is looked for, and the stand-in lacks it."""
    return any(isinstance(one, str) and one not in stand_in for one in constants)
