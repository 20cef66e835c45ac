"""From a kernel's Python to its machine code. Only a kernel that is not in the cache loads this.

Numba's own pipeline optimises every function, and again within each caller, one after another.
Here Numba types each function and lowers it to LLVM code, once. LLVM optimises only whole loops,
on other threads, while Numba goes on to the next.

    functions.py       types and lowers a kernel, and each function that it reaches
    contexts.py        what Numba knows of helpers and strategies
    arguments.py       how arrays and named tuples are passed
    lowering.py        short LLVM code for variables, indexing and loops
    entry_point.py     the function that Python calls
    machine_code.py    cuts that code into units, and optimises them side by side
    notice.py          tells a waiting user

These lean on Numba's private API. Every kernel tests them.
"""
