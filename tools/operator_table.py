"""Writes the operator table of docs/operators.md: python -m tools.operator_table

The program itself says what it reads. Given a model with every operator that the onnx package defines, it
names those that neither its registry nor its importer has.
"""

import itertools
import re
import subprocess
import tempfile
from pathlib import Path

import onnx
from onnx import helper

from tools import paths

PAGE = paths.ROOT / "docs/operators.md"
_TABLE = re.compile(r"(?<=<!-- python -m tools.operator_table -->\n\n)(?:\|.*\n)*")


def _defined() -> list[tuple[str, str]]:
    return sorted({(schema.domain, schema.name) for schema in onnx.defs.get_all_schemas_with_history()})


def _refused(operators: list[tuple[str, str]]) -> set[tuple[str, str]]:
    nodes = [helper.make_node(name, [], [f"{domain}.{name}"], domain=domain) for domain, name in operators]
    graph = helper.make_graph(nodes, "all", [], [helper.make_empty_tensor_value_info(nodes[0].output[0])])
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "all.onnx"
        onnx.save(helper.make_model(graph), path)
        result = subprocess.run(
            [paths.program(), "inspect", path], capture_output=True, text=True, check=False
        )
    if "does not support:" not in result.stderr:
        raise RuntimeError(f"the program lists no operators:\n{result.stderr}")
    return set(re.findall(r"^ +\S+ \(1 node: '([\w.]*)\.(\w+)'\)$", result.stderr, re.MULTILINE))


def standard_operators() -> list[str]:
    """Those of the default domain that the page lists as read."""
    return re.findall(
        r"`(\w+)`", "".join(re.findall(r"^\| ai\.onnx, [A-Z] .*", PAGE.read_text(), re.MULTILINE))
    )


def current_page() -> str:
    operators = _defined()
    refused = _refused(operators)

    def heading(operator: tuple[str, str]) -> str:
        domain, name = operator
        if operator in refused:
            return f"**refused** in {domain or 'ai.onnx'}"
        return domain or f"ai.onnx, {name[0]}"

    rows = ["| domain | operators |", "|---|---|"]
    for title, group in itertools.groupby(
        sorted(operators, key=lambda operator: operator in refused), heading
    ):
        rows.append(f"| {title} | {' '.join(f'`{name}`' for _, name in group)} |")
    page, count = _TABLE.subn("\n".join(rows) + "\n", PAGE.read_text())
    if count != 1:
        raise RuntimeError(f"{PAGE} lacks the comment that marks the table")
    return page


if __name__ == "__main__":
    draft = PAGE.with_suffix(".tmp")
    draft.write_text(current_page())
    draft.replace(PAGE)
