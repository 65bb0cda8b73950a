"""Suppression files, SARIF and the HTML page."""

import json
import os
import subprocess
from html.parser import HTMLParser
from urllib.parse import unquote

import numpy as np
import pytest
from onnx_builders import assert_refused, graph, model, node, port, weight

from tools.paths import ROOT

EXAMPLE = "examples/deep_residual"
NEGATIVE = {"x": np.float32([4, -1])}
MARKUP = "</title></pre><script>alert(1)</script><img src=x>\"'&amp;{0}[a](b)"


def root(name, source="", output="y"):
    made = node("Sqrt", ["x"], [output], name=name)
    if source:
        path, line = source.rsplit(":", 1)
        made.doc_string = f"{path}({line}): forward"
    return made


TWO_FAULTS = model(
    [root("/block.1/norm/Sqrt", "/home/a/net/model.py:42"), root("roots[0] #2", output="z")],
    [port("x", [2])],
    ["y", "z"],
)


@pytest.mark.parametrize(
    ("entry", "suppressed"),
    [
        ("nan", [0, 1]),
        ("inf", []),
        ("nan node=/block.?/*", [0]),
        ("nan node=norm", []),
        ("nan\u00a0op=Sqrt", [0, 1]),
        ('* node="roots[0] #2"', [1]),
        ("* op=Sqrt module=block.1.norm", [0]),
        ("* op=Div module=block.1.norm", []),
        ("nan source=model.py:42", [0]),
        ("nan\tsource=net/model.py  # any line", [0]),
        ("nan source=model.py:4", []),
        ("nan source=del.py", []),
    ],
)
def test_an_entry_suppresses_what_it_matches(tensorsan, tmp_path, entry, suppressed):
    path = tmp_path / "known.supp"
    path.write_bytes(f"\ufeff# Known faults\r\nversion 1\r\n\r\n{entry}\r\n".encode())
    report = tensorsan.check(TWO_FAULTS, NEGATIVE, "--suppress", path)
    marked = {f["node"]: f["suppressed_by"] for f in report.findings if f["suppressed"]}
    assert marked == {TWO_FAULTS.graph.node[i].name: f"{path}:4" for i in suppressed}
    assert (len(report.findings), report.status) == (2, 0 if len(suppressed) == 2 else 1)
    assert (f"{len(suppressed)} suppressed" if suppressed else f"{path}:4 matched no finding") in report.text


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ("nan", ":1: the version must come first"),
        ("version 2", "version '2' is unknown"),
        ("version 1\nNaN", ":2: 'NaN' is no kind"),
        ("version 1\nnan /block/*", "does not start with node="),
        ("version 1\nnan node=", "has no pattern"),
        ("version 1\nnan node=a node=b", "twice"),
        ('version 1\nnan node="a', "not closed"),
        ("version 1\n*", "everything"),
        ("\0", "not a text file"),
    ],
)
def test_a_bad_suppression_file_is_refused(tensorsan, tmp_path, text, phrase):
    path = tmp_path / "known.supp"
    path.write_text(text)
    assert_refused(tensorsan.raw("check", tensorsan.save(TWO_FAULTS), "--suppress", path), path.name, phrase)


def test_sarif_points_at_the_source_or_else_at_the_model(tensorsan, tmp_path):
    (tmp_path / "my net.py").write_text("\n" * 9)
    (tmp_path / "known.supp").write_text("version 1\nnan node=known  # On purpose.\n")
    nodes = [root(MARKUP, f"{tmp_path}/my net.py:7"), root("known", "gone.py:3", "z")]
    path = tensorsan.save(model(nodes, [port("x", [2])], ["y", "z"]))
    flags = [*tensorsan.input_flags(NEGATIVE), "--suppress", "known.supp", "--sarif", "-"]
    log = json.loads(tensorsan.raw("check", path, *flags, cwd=tmp_path).stdout)

    [run] = log["runs"]
    assert (log["version"], run["tool"]["driver"]["name"]) == ("2.1.0", "tensorsan")
    assert {result["ruleId"] for result in run["results"]} < {r["id"] for r in run["tool"]["driver"]["rules"]}
    places = [result["locations"][0]["physicalLocation"] for result in run["results"]]
    assert [(p["artifactLocation"]["uri"], p["region"]["startLine"]) for p in places] == [
        ("my%20net.py", 7),
        (path.name, 1),
    ]
    assert "{{0}}[a] (b)" in run["results"][0]["message"]["text"]
    assert [result["suppressions"] for result in run["results"]] == [
        [],
        [{"kind": "external", "justification": "On purpose."}],
    ]


def test_sarif_of_a_clean_run_has_no_results(tensorsan):
    result = tensorsan.raw("check", tensorsan.save(TWO_FAULTS), "--sarif", "-")
    assert (result.returncode, json.loads(result.stdout)["runs"][0]["results"]) == (0, [])


class Page(HTMLParser):
    """Requires tags to nest. `elements` holds each one's tag, attributes and whole text."""

    def __init__(self, html):
        super().__init__()
        self.elements, self._open = [], []
        self.feed(html)
        assert self._open == []

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes), []))
        if tag != "meta":
            self._open.append(self.elements[-1])

    def handle_endtag(self, tag):
        assert self._open.pop()[0] == tag

    def handle_data(self, text):
        for _, _, texts in self._open:
            texts.append(text)

    def texts(self, tag, style=""):
        return [
            "".join(texts)
            for name, attributes, texts in self.elements
            if name == tag and set(style.split()) <= set(attributes.get("class", "").split())
        ]


def page_of(tensorsan, proto, feeds=None, *flags, cwd=None):
    words = ["check", tensorsan.save(proto), *tensorsan.input_flags(feeds), "--html", "-", *flags]
    result = tensorsan.raw(*words, cwd=cwd)
    assert result.returncode != 2, result.stderr
    return Page(result.stdout)


def test_the_page_shows_the_examples_overflow(tensorsan):
    page = page_of(tensorsan, f"{EXAMPLE}/model.onnx", None, "--as", "fp16", cwd=ROOT)
    assert "squares = x.pow(2)" in page.texts("mark")[0]
    assert "Pow" in page.texts("g", "origin error")[0]
    assert "ReduceMean" in page.texts("g", "harmed")[0]
    assert "pow" in page.texts("g", "layer error")[0]
    assert "max 65504" in page.texts("svg", "ranges")[0]
    targets = {f"#{attributes['id']}" for _, attributes, _ in page.elements if "id" in attributes}
    assert {attributes["href"] for _, attributes, _ in page.elements if "href" in attributes} == targets


def test_a_histogram_counts_magnitudes(tensorsan):
    values = np.float32([0, 1, -1.5, 1.99, 2, 1e5, np.nan, np.inf])
    page = page_of(tensorsan, model([node("Neg", ["x"], ["y"])], [port("x", [8])]), {"x": values})
    assert page.texts("rect", "bin")[-3:] == ["3 near 1", "1 near 2", "1 near 7e+04"]
    assert page.texts("rect", "bin error")[-1] == "1 near 7e+04"
    assert page.texts("figcaption")[-1].endswith("float32[8], peak 100000, 1 NaN, 1 inf")


def test_text_from_files_stays_text_and_nothing_is_loaded(tensorsan, tmp_path):
    (tmp_path / "net.py").write_bytes(b"first\r\n\t" + MARKUP.encode() + b"\xff\r\n")
    proto = model([root(MARKUP, "net.py:2", MARKUP)], [port("x", [2])], [MARKUP])
    proto.producer_name = MARKUP
    page = page_of(tensorsan, proto, NEGATIVE, "--as", "fp16", "--prove")
    assert page.texts("mark") == [f"2    {MARKUP}\\xff"]
    assert MARKUP in page.texts("dd")[0]
    for tag, attributes, _ in page.elements:
        assert tag not in ("script", "img", "link", "iframe")
        assert "src" not in attributes and attributes.get("href", "#").startswith("#")
    assert "url(" not in page.texts("style")[0]


@pytest.mark.parametrize("source", ["notes.txt:1", "link.py:1", "pipe.py:1", "binary.py:1", "short.py:2"])
def test_only_a_line_of_a_regular_python_file_is_shown(tensorsan, tmp_path, source):
    (tmp_path / "notes.txt").write_text("private")
    (tmp_path / "link.py").symlink_to("notes.txt")
    os.mkfifo(tmp_path / "pipe.py")
    (tmp_path / "binary.py").write_bytes(b"a\0b")
    (tmp_path / "short.py").write_text("one line\n")
    page = page_of(tensorsan, model([root("r", source)], [port("x", [2])]), NEGATIVE)
    assert source in page.texts("dd")
    assert page.texts("pre") == []


def test_a_run_that_stops_in_a_branch_is_plotted_up_to_there(tensorsan):
    branches = {
        "then_branch": graph([node("Gather", ["negated", "ids"], ["picked"], name="pick")], [], ["picked"]),
        "else_branch": graph([node("Abs", ["negated"], ["other"])], [], ["other"]),
    }
    nodes = [node("Neg", ["x"], ["negated"]), node("If", ["yes"], ["y"], **branches)]
    proto = model(nodes, [port("x", [2]), port("ids", [1], np.int64)], weights=[weight("yes", True)])
    page = page_of(tensorsan, proto, NEGATIVE | {"ids": np.int64([5])})
    assert page.texts("g", "layer") == ["x: peak 4", "negated: peak 4"]
    assert "stopped early" in page.texts("section")[0]
    assert all(word in page.texts("svg", "graph")[0] for word in ("pick", "negated", "ids", "If"))


def test_thousands_of_nodes_share_columns_and_keep_their_fault(tensorsan):
    operators = ["Sqrt" if i == 1501 else "Neg" for i in range(3000)]
    nodes = [node(op, [f"v{i}"], [f"v{i + 1}"]) for i, op in enumerate(operators)]
    page = page_of(tensorsan, model(nodes, [port("v0", [1])], ["v3000"]), {"v0": np.float32([1])})
    assert len(page.texts("g", "layer")) == 320
    assert [text.split()[0] for text in page.texts("g", "layer error")] == ["v1502"]
    assert len(page.elements) < 10_000


MEASURE = """<iframe src="report.html" width="{width}" height="900" onload="
  const page = contentDocument, all = (selector) => [...page.querySelectorAll(selector)];
  const inside = (a, b) => a.left >= b.left - 1 && a.right <= b.right + 1 && a.bottom <= b.bottom + 1;
  const box = (element) => element.getBoundingClientRect();
  document.title = encodeURIComponent(JSON.stringify({{
    sideways: page.documentElement.scrollWidth > page.documentElement.clientWidth,
    clipped: all('svg text').filter((t) => !inside(box(t), box(t.closest('.box, svg'))))
      .map((t) => t.textContent),
    flat: all('section > * > svg, [open] svg').filter((svg) => box(svg).height < 40).length,
    background: contentWindow.getComputedStyle(page.body).backgroundColor,
  }}))"></iframe>"""


@pytest.mark.heavy
@pytest.mark.parametrize(("width", "dark"), [(1200, False), (400, True)])
def test_a_browser_lays_the_page_out(tensorsan, tmp_path, width, dark):
    tensorsan.raw(
        "check", f"{EXAMPLE}/model.onnx", "--as", "fp16", "--html", tmp_path / "report.html", cwd=ROOT
    )
    (tmp_path / "frame.html").write_text(MEASURE.format(width=width))
    browser = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]
    browser += [f"--user-data-dir={tmp_path}/profile", "--allow-file-access-from-files"]
    browser += [
        f"--blink-settings=preferredColorScheme={0 if dark else 1}",
        (tmp_path / "frame.html").as_uri(),
    ]
    frame = subprocess.run(browser, capture_output=True, text=True, check=True, timeout=120).stdout
    seen = json.loads(unquote(Page(frame).texts("title")[0]))
    assert (seen["sideways"], seen["clipped"], seen["flat"]) == (False, [], 0)
    assert (int(seen["background"][4:].split(",")[0]) < 64) == dark
