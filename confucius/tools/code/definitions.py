"""What a syntax tree's nodes define. The grammars' node types do not clash, so one table serves all."""

from collections.abc import Iterator

from tree_sitter import Node

_FUNCTIONS = {
    *("function_definition", "lambda", "function_declaration", "method_declaration", "func_literal"),
    *("generator_function_declaration", "generator_function", "function_expression", "arrow_function"),
    "method_definition",
}
_NAMED = _FUNCTIONS | {
    *("class_definition", "type_spec", "type_alias", "method_elem", "class_declaration", "class"),
    *("abstract_class_declaration", "interface_declaration", "type_alias_declaration", "enum_declaration"),
    *("internal_module", "function_signature", "method_signature", "abstract_method_signature"),
}
# Node type -> the field with its names. Inside a function these are local, unless they hold a function.
_VARIABLES = {
    **dict.fromkeys(("assignment", "type_alias_statement"), "left"),
    **dict.fromkeys(("const_spec", "var_spec", "field_declaration", "variable_declarator"), "name"),
    **dict.fromkeys(
        ("public_field_definition", "property_signature", "enum_assignment", "enum_body"), "name"
    ),
    "field_definition": "property",
}
# These define something only if they hold a function: `{name: () => 1}` and `a.name = function () {}`.
_HOLDERS = {"pair": "key", "assignment_expression": "left"}
_GROUPS = {"pattern_list", "tuple_pattern", "type", "array_pattern", "object_pattern"}


def is_name(node: Node) -> bool:
    return node.type.endswith(("identifier", "identifier_pattern"))


def is_in_docstring(node: Node) -> bool:
    """In a string that is a statement by itself."""
    outer = next((each for each in _ancestors(node) if "string" not in each.type), None)
    return "string" in node.type and bool(outer and outer.type in ("expression_statement", "block", "module"))


def body_of(definition: Node) -> Node | None:
    """Also of the function that a variable holds."""
    value = definition.child_by_field_name("value") or definition.child_by_field_name("right")
    return (value if value and value.type in _FUNCTIONS else definition).child_by_field_name("body")


def docstring_of(body: Node) -> Node | None:
    first = body.named_child(0) if body.type == "block" and body.named_child_count else None
    if first and first.type == "expression_statement":
        first = first.named_child(0)
    return first if first and first.type == "string" else None


def names(node: Node) -> list[Node]:
    """The names that a node defines."""
    kind = node.type
    if kind in _NAMED:
        field = "name"
    elif kind in _VARIABLES and (_holds_function(node) or not _is_local(node)):
        field = _VARIABLES[kind]
    elif kind in _HOLDERS and _holds_function(node):
        field = _HOLDERS[kind]
    else:
        return []
    found: list[Node] = []
    for child in node.children_by_field_name(field):
        if child.type == "member_expression":
            found += child.children_by_field_name("property")
        else:
            found += child.named_children if child.type in _GROUPS else [child]
    return [name for name in found if is_name(name)]


def defined_by(name: Node) -> Node | None:
    """The definition that this name heads, or None where it is a use."""
    for node, _ in zip(_ancestors(name), range(2), strict=False):
        if name in names(node):
            return name if node.type == "enum_body" else node
    return None


def scope(node: Node) -> list[str]:
    """The names of the definitions around a node, outermost first."""
    path: list[str] = []
    for outer in _ancestors(node):
        if outer.type not in ("assignment", "enum_body") and (own := names(outer)):
            path += [_text(own[0])] if own[0] != node and defined_by(node) != outer else []
            for receiver in outer.children_by_field_name("receiver"):
                path += [_text(part) for part, _ in walk(receiver) if part.type == "type_identifier"][:1]
    return path[::-1]


def walk(root: Node) -> Iterator[tuple[Node, int]]:
    """Every named node in order, with the number of definitions around it."""
    stack = [(root, 0)]
    while stack:
        node, depth = stack.pop()
        yield node, depth
        inner = depth + (node.type != "enum_body" and bool(names(node)))
        stack += [(child, inner) for child in reversed(node.named_children)]


def _ancestors(node: Node) -> Iterator[Node]:
    outer = node.parent
    while outer:
        yield outer
        outer = outer.parent


def _is_local(node: Node) -> bool:
    for outer in _ancestors(node):
        if outer.type in ("class_definition", "class_body"):
            return False
        if outer.type in _FUNCTIONS:
            return True
    return False


def _holds_function(node: Node) -> bool:
    value = node.child_by_field_name("value") or node.child_by_field_name("right")
    return bool(value and value.type in _FUNCTIONS)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")
