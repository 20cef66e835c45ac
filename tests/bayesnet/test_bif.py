import gzip
import io
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastml.bayesnet import BayesianNetwork, read_bif, write_bif
from tests.bayesnet.networks import garden

TEXT = """// A garden
network "a garden" {
  property note = "braces { and ; inside";
}
variable cloudy { type discrete [ 2 ] { no, yes }; property position = (1, 2); }
variable hose { type discrete[2] {no, yes}; }
variable rain { type discrete [ 3 ] { 0, <5, 5+/storm }; }
/* The lawn,
   and its path */
variable "wet" { type discrete [ 2 ] { "no" "yes" }; }
variable slips { type discrete [ 2 ] { no, yes }; }
probability ( cloudy ) { table 0.5, 0.5; }
probability ( hose | cloudy ) { (yes) 0.9, 1e-1; default .5 .5; }
probability ( rain | cloudy ) {
  (no) 0.7, 0.2, 0.1; // mostly dry
  (yes) 0.2, 0.3, 0.5;
}
probability ( "wet" "hose" "rain" ) {
  table 1 0.5 0.1 0.2 0.1 0.02 0 0.5 0.9 0.8 0.9 0.98;
}
probability ( slips | wet ) { (no) 0.95, 0.05; (yes) 0.3, 0.7; }
"""


def assert_same(found, expected):
    assert (found.states_, found.edges_) == (expected.states_, expected.edges_)
    for name, table in expected.tables_.items():
        assert_array_equal(found.tables_[name], table)


@pytest.mark.parametrize(
    "change",
    [
        str,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.replace(" ", " \t "),
        lambda text: re.sub("variable|probability|table|type", lambda m: m[0].upper(), text),
    ],
)
def test_every_form_is_read(change):
    assert_same(read_bif(io.BytesIO(change(TEXT).encode())), garden())


@pytest.mark.parametrize("name", ["garden.bif", "garden.BIF.GZ"])
def test_paths_and_open_files(name, tmp_path):
    write_bif(garden(), path := tmp_path / name)
    assert_same(read_bif(str(path)), garden())
    for mode in ("t", "b"):
        opener = gzip.open if name.endswith("GZ") else open
        with opener(path, "w" + mode) as file:
            write_bif(garden(), file)
        with opener(path, "r" + mode) as file:
            assert_same(read_bif(file), garden())


def test_any_text_and_every_digit_come_back():
    states = ["a b", " a", "", "x,y;", "//c", "/*d", "{é}", "table", "property", "(1|2]", "0.5"]
    random = np.random.default_rng(0)
    tables = {"my age": random.dirichlet(np.ones(11)), "default": random.dirichlet([1, 1], 11)}
    named = {"my age": states, "default": ["no", "yes"]}
    network = BayesianNetwork.from_tables(tables, [("my age", "default")], named)
    write_bif(network, file := io.StringIO())
    assert_same(read_bif(io.StringIO(file.getvalue())), network)


def test_bare_states_may_hold_spaces():
    text = TEXT.replace("{ no, yes }", "{ not at all, yes }", 1).replace(
        "(no) 0.7", "(not at all) 0.7"
    )
    assert read_bif(io.StringIO(text)).states_["cloudy"] == ["not at all", "yes"]


@pytest.mark.parametrize("states", [['5"', "b"], ["a\nb", "c"], [1, "1"]])
def test_what_bif_cannot_hold_leaves_the_file_alone(states, tmp_path):
    (path := tmp_path / "old.bif").write_text("old")
    with pytest.raises(ValueError, match="BIF"):
        write_bif(BayesianNetwork.from_tables({"a": [1, 0]}, states={"a": states}), path)
    assert path.read_text() == "old"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[ 3 ]", "[ 4 ]", "line 7: 'rain' needs 4 distinct states"),
        ("(no) 0.7", "(No) 0.7", "line 15: 'cloudy' has no state 'No'"),
        (
            "0.2, 0.3, 0.5",
            "0.2, 0.3, 0.6",
            r"line 16: .*'rain' given \{'cloudy': 'yes'\}.* sum to 1",
        ),
        ("0.2, 0.3, 0.5", "0.5, 0.5", "line 16: 'rain' needs 3 numbers"),
        ("0.2, 0.3, 0.5", "0.2, 0.3, half", "line 16: expected a number"),
        ("(yes) 0.2, 0.3, 0.5;", "", "line 14: .* are missing"),
        ("(yes) 0.2", "(no) 0.2", "line 16: .* given twice"),
        ("slips | wet", "slips | ice", "line 21: 'ice' is not declared"),
        ("( cloudy ) { table", "( cloudy | slips ) { default", "line 12: .* cycle"),
        ("probability ( cloudy ) { table 0.5, 0.5; }", "", "line 5: 'cloudy' has no table"),
        ("path */", "path", "line 8: a comment is never closed"),
        ("0.3, 0.7; }", "0.3", "line 21: .* the end of the file"),
        ("variable hose", "variable cloudy", "line 6: 'cloudy' is declared twice"),
        (TEXT, "", "line 1: there are no variables"),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_errors_give_the_line(old, new, message, ending):
    with pytest.raises(ValueError, match=message):
        read_bif(io.StringIO(TEXT.replace(old, new).replace("\n", ending)))


def test_bad_bytes_and_huge_tables(tmp_path):
    with pytest.raises(ValueError, match="line 8: the text is not UTF-8"):
        read_bif(io.BytesIO(TEXT.replace("lawn", "pré").encode("latin-1")))
    (path := tmp_path / "cut.bif.gz").write_bytes(gzip.compress(TEXT.encode())[:-20])
    with pytest.raises(ValueError, match="gzip"):
        read_bif(path)
    names = [f"v{i}" for i in range(50)]
    text = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}\n" for name in names)
    with pytest.raises(ValueError, match=r"line 51: .* entries"):
        read_bif(io.StringIO(f"{text}probability ({' '.join(names)}) {{ default 1 0; }}"))


def test_mutations_give_a_network_or_a_line_number():
    random, pieces = np.random.default_rng(0), re.findall(r"\w+|.", TEXT, re.DOTALL)
    strangers, n_read = [*pieces, "nan", "inf", "-1", "9" * 5000, "\0", "²", "/*", ""], 0
    for _ in range(1500):
        mutant, problem = list(pieces), None
        for place in random.integers(len(pieces), size=random.integers(1, 3)):
            mutant[place : place + random.integers(3)] = [
                strangers[random.integers(len(strangers))]
            ]
        try:
            network = read_bif(io.StringIO("".join(mutant)))
        except ValueError as error:
            problem = str(error)
        if problem is None:
            n_read += 1
            assert_allclose([sum(own.values()) for own in network.marginals().values()], 1)
        else:
            assert re.match(r"BIF line \d+: ", problem)
    assert 50 < n_read < 1000


def test_gzip_is_known_by_its_content():
    assert_same(read_bif(io.BytesIO(gzip.compress(TEXT.encode()))), garden())


def test_bare_names_may_have_spaces():
    network = read_bif(io.StringIO(TEXT.replace("cloudy", "grey sky")))
    assert network.parents_["rain"] == ["grey sky"]
    assert_array_equal(network.tables_["grey sky"], [0.5, 0.5])


@pytest.mark.parametrize(
    "states",
    [
        ["[0-10]", "[10.5_20]"],
        ["[0.1,0.5]", "(0.5,1.2]", "(1.2,Inf)"],
        ["(-inf, 0.5]", "(0.5, 1.2]"],
        ["[0, 1)", "[1, 2)"],
        ["[0;0.5[", "[0.5;1)", "[1;3]"],
        ["<=50K", ">=7.5", "12+", "Asy/Patch", "it's", "a|b"],
        ["Outlying-US(Guam-USVI-etc)", "(none) 2", "a)", ":("],
        ["under 1,000", "1,000+"],
    ],
)
@pytest.mark.parametrize("row", ["({})", "( {} )"], ids=["bnlearn", "pgmpy"])
def test_states_need_no_quotes(states, row, random):
    names, n = ["gain (k)", "age[y]", "c"], len(states)
    tables = [random.dirichlet(np.ones(n), (n,) * depth) for depth in (0, 0, 2)]
    kind = f"type discrete [ {n} ] {{ {', '.join(states)} }};"
    lines = [f"variable {name} {{\n  {kind}\n}}" for name in names]
    for name, table in zip(names[:2], tables, strict=False):
        lines.append(f"probability ( {name} ) {{ table {str(table.tolist())[1:-1]}; }}")
    lines.append("probability ( c | gain (k), age[y] ) {")
    for i, j in np.ndindex(n, n):
        given = row.format(f"{states[i]}, {states[j]}")
        lines.append(f"  {given} {str(tables[2][i, j].tolist())[1:-1]}; // (a comment)")
    network = read_bif(io.StringIO("\n".join([*lines, "}"])))
    edges, named = [(name, "c") for name in names[:2]], dict.fromkeys(names, states)
    expected = BayesianNetwork.from_tables(dict(zip(names, tables, strict=True)), edges, named)
    assert_same(network, expected)
    write_bif(network, file := io.StringIO())
    assert_same(read_bif(io.StringIO(file.getvalue())), expected)
