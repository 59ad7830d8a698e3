"""Keeping a fork out of one-time set-up."""

import os
import threading

setting_up = threading.RLock()
"""Held around late imports and calls into LLVM. Both take locks, which a child forked meanwhile would wait on."""

if hasattr(os, "register_at_fork"):
    # Its own hook stops the thread pool that compiles the kernels. The newest hook runs first, which must be ours.
    import concurrent.futures.thread  # noqa: F401

    os.register_at_fork(
        before=setting_up.acquire, after_in_parent=setting_up.release, after_in_child=setting_up.release
    )
