"""Networks in files of the Bayesian Interchange Format."""

import gzip
import io
import os
import re
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fastml.bayesnet._network import BayesianNetwork
from fastml.bayesnet._parser import parse

# Other names are quoted. The peers read these as they are.
_BARE = re.compile(r'(?!.*(//|/\*))[^\s",;|(){}\[\]]+')
_GZIP_MARK = b"\x1f\x8b"


def read_bif(file: Any) -> BayesianNetwork:
    """Read a network from a BIF file, as bnlearn, pgmpy and pyAgrum write it.

    Names and states are text, even those that spell numbers. They need no quotes, even
    intervals such as `(0.5, 1.2]`. Properties are skipped.

    Parameters
    ----------
    file : path or open file
        Its bytes are UTF-8, and may be gzipped.

    Returns
    -------
    BayesianNetwork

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
        if not isinstance(content, str) and content.startswith(_GZIP_MARK):
            content = gzip.decompress(content)
        text = content if isinstance(content, str) else content.decode()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"BIF line {line}: the text is not UTF-8.") from None
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"The BIF file is not a whole gzip file: {error}") from None
    return BayesianNetwork.from_tables(*parse(text.removeprefix("\ufeff")))


def _words(values: Any, what: str) -> list[str]:
    words = [str(value) for value in values]
    if len(set(words)) < len(words):
        raise ValueError(f"BIF has only text, in which two of {what} would be the same: {words}.")
    if bad := [word for word in words if re.search(r'["\r\n]', word)]:
        raise ValueError(f"BIF cannot hold a double quote or a line break, as in {bad[0]!r}.")
    return [word if _BARE.fullmatch(word) else f'"{word}"' for word in words]


def _text(network: BayesianNetwork) -> str:
    names = dict(zip(network.states_, _words(network.states_, "the variables"), strict=True))
    states = {v: _words(own, f"the states of {v!r}") for v, own in network.states_.items()}
    lines = ["network unknown {", "}"]
    for v, own in states.items():
        kind = f"  type discrete [ {len(own)} ] {{ {', '.join(own)} }};"
        lines += [f"variable {names[v]} {{", kind, "}"]
    for v, parents in network.parents_.items():
        given = f" | {', '.join(names[u] for u in parents)}" if parents else ""
        lines.append(f"probability ( {names[v]}{given} ) {{")
        for place in np.ndindex(network.tables_[v].shape[:-1]):
            row = ", ".join(states[u][s] for u, s in zip(parents, place, strict=True))
            numbers = ", ".join(map(repr, network.tables_[v][place].tolist()))
            lines.append(f"  {f'({row})' if parents else 'table'} {numbers};")
        lines.append("}")
    return "\n".join(lines) + "\n"


def write_bif(network: BayesianNetwork, file: Any) -> None:
    """Write a network as a BIF file, with every digit of its probabilities.

    Names and states become text. Those with spaces or punctuation of the format's own are quoted.

    Parameters
    ----------
    network : BayesianNetwork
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
    content = (text := _text(network)).encode()
    if isinstance(file, str | os.PathLike):
        is_gzip = Path(file).suffix.lower() == ".gz"
        Path(file).write_bytes(gzip.compress(content, mtime=0) if is_gzip else content)
    else:
        is_binary = isinstance(file, io.RawIOBase | io.BufferedIOBase)
        file.write(content if is_binary or "b" in str(getattr(file, "mode", "")) else text)
