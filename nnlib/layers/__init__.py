"""The layers, each forward function beside its backward one.

No function changes its arguments. `f_backward` takes `dout`, the gradient of the result of `f`, then what it needs of
the forward call, and returns a gradient for each array that `f` is differentiable in: None for one that was left out.
"""
