"""Input files in every format, how they are matched to inputs, and output files."""

import io
import json

import numpy as np
import pytest
from onnx import TensorProto
from onnx_builders import assert_refused, assert_same, damaged_copies, echo, model, node, port, values, weight

TABLE = np.float32([[1.5, -2, 0.125], [4, 0.25, 6000]])


def npy(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, np.asarray(array), version)
    return buffer.getvalue()


def npz(*unnamed, save=np.savez, **arrays):
    buffer = io.BytesIO()
    save(buffer, *unnamed, **arrays)
    return buffer.getvalue()


@pytest.fixture
def files(tmp_path_factory):
    """Writes a file and gives its path. The folder's name does not echo the test's."""
    folder = tmp_path_factory.mktemp("in")

    def write(name, content):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder / name

    return write


def attempt(tensorsan, proto, *arguments):
    flags = [word for argument in arguments for word in ("-i", argument)]
    return tensorsan.raw("run", tensorsan.save(proto), *flags)


@pytest.mark.parametrize("code", ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "b1"])
def test_each_type_is_read_big_endian_in_fortran_order_and_written_back(tensorsan, files, code):
    array = (np.arange(24).reshape(2, 3, 4) % 7).astype(code)
    path = files("x.npy", npy(np.asfortranarray(array.astype(f">{code}"))))
    assert_same(tensorsan.run(echo(None, code), path)["y"], array)


READABLE = {
    "v3.npy": npy(TABLE, (3, 0)),
    "float64.npy": npy(TABLE.astype(np.float64)),
    "really-npy.bin": npy(TABLE),
    "named.npz": npz(x=TABLE, labels=np.array([None])),
    "unnamed.npz": npz(TABLE),
    "compressed.NPZ": npz(save=np.savez_compressed, x=np.asfortranarray(TABLE.astype(">f8"))),
    "proto.pb": weight("other", TABLE).SerializeToString(),
    "lists.json": json.dumps(TABLE.tolist(), indent="\t"),
    "object.json": json.dumps({"x": TABLE.tolist()}),
    "marked.json": "\ufeff// A note.\r\n[[1.5, -2, 125E-3], [4, 0.25, 6e+3]]\r\n",
    "utf16.json": json.dumps(TABLE.tolist()).encode("utf-16"),
    "json-without-extension": json.dumps(TABLE.tolist()),
    "plain.csv": "1.5,-2,0.125\n4,0.25,6000",
    "excel.csv": '\ufeffsep=;\r\nSales;;\r\n;;\r\na;"b;\nc";d\r\n1,5;-2;0,125\r\n\r\n4;0,25;6000;\r\n;;',
    "quoted.csv": '"1,5","-2","0,125"\n"4","0,25","6000"\n',
    "spaced.csv": " +1.5 , \u22122 , .125 \r 4. , 0.25 , 6E3 \r",
    "titled.csv": "2024 results\nExported, 2025\na,b,c\n1.5,-2,0.125\n4,0.25,6000\n",
    "units.csv": "a,b,c\n,m,kg\n1.5,-2,0.125\n4,0.25,6000\n",
    "latin1.csv": "größe,b,c\n1.5,-2,0.125\n4,0.25,6000\n".encode("latin-1"),
    "pandas.csv": ",0,1,2\n0,1.5,-2.0,0.125\n1,4.0,0.25,6000.0\n",
    "labelled.csv": '"","a","b","c"\n"one",1.5,-2,0.125\n"two",4,0.25,6000\n',
    "unicode.tsv": "1,5\t-2\t0,125\r\n4\t0,25\t6000\r\n".encode("utf-16"),
    "savetxt.txt": "# 3 columns\n1.500e+00  -2.000e+00 1.250e-01\n4.000e+00 2.500e-01 6.000e+03\n",
}


@pytest.mark.parametrize("name", READABLE)
def test_every_spelling_of_a_table_gives_the_same_input(tensorsan, files, name):
    assert_same(tensorsan.run(echo(["n", "m"]), files(name, READABLE[name]))["y"], TABLE)


@pytest.mark.parametrize(
    ("name", "content", "shape", "expected"),
    [
        ("x.json", "-3", [], np.float32(-3)),
        ("x.json", "[[], []]", None, np.zeros((2, 0), np.float32)),
        ("x.json", '[NaN, -Infinity, Infinity, "nan"]', [4], np.float32([np.nan, -np.inf, np.inf, np.nan])),
        ("x.json", "[true, 0]", [2], np.array([True, False])),
        ("x.json", "[9007199254740993, -1]", [2], np.int64([2**53 + 1, -1])),
        ("x.json", "[18446744073709551615, 0]", [2], np.uint64([2**64 - 1, 0])),
        ("x.json", "[1.0, 2e1]", [2], np.int32([1, 20])),
        ("x.csv", "1.500;2.250\n", [2], np.float32([1.5, 2.25])),
        ("x.csv", "7\n", [], np.int64(7)),
        ("x.csv", "id\n1\n2\n", ["n"], np.int64([1, 2])),
        ("x.csv", "0,1,2\n", ["n"], np.int64([0, 1, 2])),
        ("x.csv", "nan,-Inf\n1,2\n", None, np.float32([[np.nan, -np.inf], [1, 2]])),
        ("x.csv", "TRUE,False\n", [2], np.array([True, False])),
        ("x.csv", "1,2,3,4\n", ["n", 2, 2], np.int64([[[1, 2], [3, 4]]])),
        ("x.csv", "1,2\n3,4\n", [1, 1, "h", "w"], np.int64([[[[1, 2], [3, 4]]]])),
        ("x.npy", npy(np.uint8([0, 255])), [2], np.float32([0, 255])),
        ("x.npy", npy(np.float64([np.inf, 0.1])), [2], np.float16([np.inf, 0.1])),
        ("x.npy", npy(np.zeros((0, 3))), [-1, 3], np.zeros((0, 3), np.float32)),
        ("x.npy", npy(TABLE), ["same", "same"], TABLE),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_values_take_the_type_and_rank_of_their_input(tensorsan, files, name, content, shape, expected):
    assert_same(tensorsan.run(echo(shape, expected.dtype), files(name, content))["y"], expected)


def test_a_large_compressed_array_is_read_whole(tensorsan, files):
    array = values(300, 500)
    path = files("x.npz", npz(save=np.savez_compressed, x=array))
    assert_same(tensorsan.run(echo(), path)["y"], array)


UNREADABLE = {
    "empty": ("x.npy", b""),
    "cut short": ("x.npy", npy(TABLE)[:-1]),
    "too long": ("x.npy", npy(TABLE) * 2),
    "header is damaged": ("x.npy", npy(TABLE).replace(b"shape", b"shope")),
    "needs 3600000000000 bytes": (
        "x.npy",
        npy(TABLE).replace(b"(2, 3), }" + b" " * 9, b"(900000000000,), }"),
    ),
    "pickled": ("x.npy", npy(np.array([None]))),
    "an unsupported type": ("x.npy", npy(np.zeros(2, "M8[s]"))),
    "complex": ("x.npy", npy([1j])),
    "structured": ("x.npy", npy(np.zeros(2, "f4,i4"))),
    "a text file, not a .npy file": ("x.npy", "1,2,3"),
    "PNG image": ("x.png", b"\x89PNG\r\n\x1a\n"),
    "not recognised": ("x.bin", bytes(24)),
    "zip archive is cut short": ("x.npz", npz(x=TABLE)[:-30]),
    "CRC error": ("x.npz", npz(x=TABLE).replace(TABLE.tobytes(), (-TABLE).tobytes())),
    "TensorProto": ("x.pb", echo().SerializeToString()),
    "line 2, column 7": ("x.json", "[[NaN,\n NaN, ]]"),
    "[1] has length 1": ("x.json", "[[1, 2], [3]]"),
    "[1] is a number where": ("x.json", "[[1], 2]"),
    "[1] is a list where": ("x.json", "[1, []]"),
    "[0, 1] of 'x' is null": ("x.json", '{"x": [[1, null]]}'),
    "the string 'NaN?'": ("x.json", '["NaN?"]'),
    "is an object": ("x.json", '[{"x": 1}]'),
    "nest deeper": ("x.json", "[" * 100_000),
    "table is empty": ("x.csv", "\n,,\n"),
    "line 3 has 2 columns, but line 1 has 3": ("x.csv", "1,2,3\n\n4,5\n"),
    "line 2, column 2: the cell is empty": ("x.csv", "1,2,3\n4,,6\n"),
    "line 1, column 1: '1.5kg'": ("x.csv", "1.5kg\n2\n"),
    "line 1, column 1: 'N/A'": ("x.csv", "N/A,N/A\n1,2\n"),
    "line 2, column 1: '#N/A'": ("x.csv", "1,2\n#N/A,3\n4,5\n"),
    "line 2, column 1: 'a'": ("x.csv", "1,2\na,b\n3,4\n"),
    "'1.234,5' is not a number": ("x.csv", "1.234,5;2\n"),
    "decimals or thousands": ("x.csv", '"1,234",5\n'),
    "'1.234' is ambiguous": ("x.csv", "1.234;56\n"),
    "header of 3 columns": ("x.csv", "a,b,c\n1,2,\n3,4,\n"),
    "decimal mark is ambiguous": ("x.csv", "1,5;1.234\n"),
    "header of column numbers": ("x.csv", "0,1,2\n1.5,-2.0,0.125\n"),
    "never ends": ("x.csv", '1,"2\n3,4\n'),
}


@pytest.mark.parametrize("phrase", UNREADABLE)
def test_a_bad_file_is_refused_with_its_cause(tensorsan, files, phrase):
    path = files(*UNREADABLE[phrase])
    assert_refused(attempt(tensorsan, echo(), path), str(path), "input 'x'", phrase)


@pytest.mark.parametrize(
    ("array", "shape", "dtype", "phrase"),
    [
        (np.int64([1, 2]), ["batch", "n"], np.int64, "add a batch axis, to give the shape [1, 2]"),
        (TABLE, ["batch", 4], np.float32, "axis 1 at 4, not 3"),
        (np.zeros((1, 5, 5, 3)), [1, 3, 5, 5], np.float32, "channels first"),
        (np.float32([1, 2.5]), [2], np.int64, "2.5 at [1]"),
        (np.float32([np.nan]), [1], np.int64, "nan at [0]"),
        (np.float64([2.0**63]), [1], np.int64, "int64 cannot hold"),
        (np.int64([2**31]), [1], np.int32, "2147483648 at [0]"),
        (np.int64([-1]), [1], np.uint64, "uint64 cannot hold"),
        (np.uint64([2**63]), [1], np.int64, "int64 cannot hold"),
        (np.float64([1e39]), [1], np.float32, "float32 cannot hold"),
        (np.int64([2]), [1], np.bool_, "only 0 and 1"),
    ],
)
def test_an_array_that_does_not_fit_is_refused(tensorsan, files, array, shape, dtype, phrase):
    result = attempt(tensorsan, echo(shape, dtype), files("x.npy", npy(array)))
    assert_refused(result, "x.npy does not fit input 'x'", phrase)


def test_one_column_with_decimal_commas_is_not_guessed(tensorsan, files):
    assert_refused(attempt(tensorsan, echo(["n"]), files("x.csv", "1,5\n2,25\n")), "decimal commas")


def test_arguments_are_matched_to_inputs(tensorsan, files):
    inputs = [port("a"), port("a=b"), port("gain")]
    nodes = [node("Sub", ["a", "a=b"], ["t"]), node("Mul", ["t", "gain"], ["y"])]
    proto = model(nodes, inputs, weights=[weight("gain", np.float32(2))])
    one, five = files("n=1.json", "1"), files("five.json", "5")
    both = files("n=2.json", '{"a=b": 1, "a": 5}')

    assert tensorsan.run(proto, f"a=b={one}", "-i", f"a={five}")["y"] == 8
    assert tensorsan.run(proto, both, "-i", f"gain={five}")["y"] == 20
    assert tensorsan.run(proto, f"a={both}", "-i", f"a=b={five}")["y"] == 0
    assert_refused(attempt(tensorsan, proto, f"a={one}"), "missing 1 input: 'a=b'")
    assert_refused(attempt(tensorsan, proto, f"z={five}"), "no input 'z'", "'a'", "optionally 'gain'")
    assert_refused(attempt(tensorsan, proto, five), "-i NAME=FILE")
    assert_refused(attempt(tensorsan, proto, both, f"a={one}"), "'a' is given twice")
    assert_refused(attempt(tensorsan, proto, both, files("typo.json", '{"gian": 3}')), "'gian'")
    assert_refused(attempt(tensorsan, proto, f"gain={both}"), "no array 'gain'")
    assert_refused(attempt(tensorsan, proto, "a=absent.npy"), "absent.npy", "No such file")


def test_output_files_have_safe_and_distinct_names(tensorsan, tmp_path):
    stems = {"a/b": "a_b", "a_b_2": "a_b_2", "a:b": "a_b_3", "../é出": "..___", "n" * 300: "n" * 240}
    weights = [weight(name, position) for position, name in enumerate(stems)]
    folder = tmp_path / "new/folder"
    assert tensorsan.raw("run", tensorsan.save(model([], [], stems, weights)), "-o", folder).returncode == 0
    written = {path.name: np.load(path) for path in folder.iterdir()}
    assert written == {f"{stem}.npy": position for position, stem in enumerate(stems.values())}


def test_bfloat16_is_written_as_float32(tensorsan):
    proto = model([node("Cast", ["x"], ["y"], to=TensorProto.BFLOAT16)], [port("x")])
    assert_same(tensorsan.run(proto, {"x": np.float32([1.5, 257])})["y"], np.float32([1.5, 256]))


@pytest.mark.parametrize("name", ["v3.npy", "compressed.NPZ", "proto.pb", "marked.json", "excel.csv"])
def test_no_damage_causes_a_crash_or_a_hang(tensorsan, files, name):
    path = tensorsan.save(echo())
    original = READABLE[name]
    for content in damaged_copies(original.encode() if isinstance(original, str) else original, 30, seed=2):
        result = tensorsan.raw("run", path, "-i", files(name, content), timeout=20)
        assert result.returncode in (0, 2)
        assert "internal error" not in result.stderr
