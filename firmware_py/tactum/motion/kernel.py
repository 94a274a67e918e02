"""numba decorators for the planner's inner functions.

These functions allocate nothing, so reference counting of their array arguments is disabled.
`inlined` also forces inlining, and is for small functions: inlining all of them would double the
compile time.
"""

from tactum.jit import jit

kernel = jit(_nrt=False)
inlined = jit(_nrt=False, forceinline=True)
