"""JAX's threads do not survive a fork, so a child that used it would wait for ever."""

import os
import sys

_parent_ran_jax = False


def _note_fork() -> None:
    global _parent_ran_jax
    # JAX has no public way to ask this. Importing it starts no threads; its first array does.
    bridge = sys.modules.get("jax._src.xla_bridge")
    _parent_ran_jax = bool(getattr(bridge, "_backends", None))


def refuse_if_forked() -> None:
    if _parent_ran_jax:
        raise RuntimeError(
            "JAX cannot run in a process that was forked after it started. Start workers with "
            "multiprocessing.get_context('spawn'), or fit all the datasets in one call, which uses every core"
        )


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
