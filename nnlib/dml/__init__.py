"""The DML layer library. A generated script gets a copy of each function that it uses.

`f_forward` returns Y, then anything that its backward pass reads. `f_backward` takes `dout`, the gradient of Y, then
what it needs of the forward call under the same names, and returns dA for each matrix A that it is differentiable in.

Only a function with a branch or a loop has defaults: SystemDS inlines the others, and forgets their defaults. It also
matches the arguments of a function's calls by position, after appending the defaults, and treats equal ones as a
constant. So all calls in one script must leave out the same arguments, and what the library or the training set-up
calls has no defaults.

Where it knows the size of every matrix in all calls of a function, and those agree, it takes a scalar that they pass in
a variable for the same. A matrix from a list has no known size, which keeps the calls of layers with weights apart. A
block's calls differ in literals, so it never looks into the block.
"""

# What the translator uses.
from nnlib.dml.library import DmlFunction
from nnlib.dml.spelling import call_pieces, column, dml_lines, measure_arguments, operand_name, scalar
