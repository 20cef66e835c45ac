"""Reading and writing Bayesian networks in the Bayesian Interchange Format (BIF)."""

import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml.bayesnet._bif_parser import parse_bif
from fastml.bayesnet._network import BayesianNetwork

# The names that other libraries read without quotes. Any other name is quoted.
_UNQUOTED_NAME = re.compile(r'(?!.*(//|/\*))[^\s",;|(){}\[\]]+')
_GZIP_MAGIC = b"\x1f\x8b"


def read_bif(file: Any) -> BayesianNetwork:
    """Read a network from a BIF file, as bnlearn, pgmpy and pyAgrum write it.

    Names and states become strings, even those that spell numbers. They need no quotes, not even
    intervals such as `(0.5, 1.2]`. Properties are ignored.

    Parameters
    ----------
    file : path or open file
        The text must be UTF-8, and may be gzipped.

    Returns
    -------
    BayesianNetwork
        The network, ready for queries.

    Examples
    --------
    >>> import io
    >>> from fastml.bayesnet import read_bif
    >>> text = "variable age { type discrete [2] {<5, 5+}; } probability (age) { table .1, .9; }"
    >>> read_bif(io.StringIO(text)).states_
    {'age': ['<5', '5+']}
    """
    try:
        content = Path(file).read_bytes() if isinstance(file, str | os.PathLike) else file.read()
        if not isinstance(content, str) and content.startswith(_GZIP_MAGIC):
            content = gzip.decompress(content)
        text = content if isinstance(content, str) else content.decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"BIF line {line}: the text is not UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"The BIF file is not a complete gzip file: {error}") from None
    parsed = parse_bif(text.removeprefix("\ufeff"))  # a byte-order mark
    return BayesianNetwork.from_tables(parsed.tables, parsed.edges, parsed.states)


def _format_names(values: Any, description: str) -> list[str]:
    """Return names or states as BIF writes them, quoted where that is needed."""
    names = [str(value) for value in values]
    if len(set(names)) < len(names):
        raise ValueError(
            f"BIF has only text, in which two of {description} would be the same: {names}."
        )
    for name in names:
        if re.search(r'["\r\n]', name):
            raise ValueError(f"BIF cannot hold a double quote or a line break, as in {name!r}.")
    return [name if _UNQUOTED_NAME.fullmatch(name) else f'"{name}"' for name in names]


def _format_network(network: BayesianNetwork) -> str:
    variables = list(network.states_)
    names = dict(zip(variables, _format_names(variables, "the variables"), strict=True))
    states = {v: _format_names(network.states_[v], f"the states of {v!r}") for v in variables}
    lines = ["network unknown {", "}"]
    for v in variables:
        lines.append(f"variable {names[v]} {{")
        lines.append(f"  type discrete [ {len(states[v])} ] {{ {', '.join(states[v])} }};")
        lines.append("}")
    for v, parents in network.parents_.items():
        condition = f" | {', '.join(names[u] for u in parents)}" if parents else ""
        lines.append(f"probability ( {names[v]}{condition} ) {{")
        table = network.tables_[v]
        for configuration in np.ndindex(table.shape[:-1]):
            parent_states = [states[u][s] for u, s in zip(parents, configuration, strict=True)]
            prefix = f"({', '.join(parent_states)})" if parents else "table"
            lines.append(f"  {prefix} {', '.join(map(repr, table[configuration].tolist()))};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def write_bif(network: BayesianNetwork, file: Any) -> None:
    """Write a network as a BIF file, with every digit of its probabilities.

    Names and states become text. Those that hold spaces or the format's punctuation are quoted.

    Parameters
    ----------
    network : BayesianNetwork
        A network that is fitted, or built from tables.
    file : path or open file
        A path that ends in ".gz" is gzipped.

    Examples
    --------
    >>> import sys
    >>> from fastml.bayesnet import BayesianNetwork, write_bif
    >>> write_bif(BayesianNetwork.from_tables({"coin": [0.5, 0.5]}), sys.stdout)
    network unknown {
    }
    variable coin {
      type discrete [ 2 ] { 0, 1 };
    }
    probability ( coin ) {
      table 0.5, 0.5;
    }
    """
    if not isinstance(network, BayesianNetwork):
        raise TypeError(f"write_bif takes a BayesianNetwork first, not {type(network).__name__}.")
    check_is_fitted(network)
    text = _format_network(network)
    content = text.encode()
    if isinstance(file, str | os.PathLike):
        is_gzip = Path(file).suffix.lower() == ".gz"
        Path(file).write_bytes(gzip.compress(content, mtime=0) if is_gzip else content)
    else:
        has_binary_mode = "b" in str(getattr(file, "mode", ""))
        is_binary = has_binary_mode or isinstance(file, io.RawIOBase | io.BufferedIOBase)
        file.write(content if is_binary else text)
