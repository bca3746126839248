"""The observations of the environments that Gymnasium ships."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mllint.domain.events import Call
from mllint.domain.kinds import words
from mllint.domain.ops import Op
from mllint.domain.values import SOME_AXES, Value
from mllint.interpreter import containers, dispatch
from mllint.libraries.hooks import handles, handles_methods_of

if TYPE_CHECKING:
    from mllint.interpreter.run import Run

_MUJOCO = words(
    "Ant HalfCheetah Hopper Humanoid HumanoidStandup InvertedDoublePendulum InvertedPendulum Pusher Reacher Swimmer "
    "Walker2d"
)
_SIMPLE = words("Acrobot BipedalWalker CartPole LunarLander MountainCar MountainCarContinuous Pendulum")


@handles("gymnasium.make", "gym.make")
def _make(run: Run, call: Call) -> Value:
    environment = dispatch.result_of(run, call)
    environment.library = "gymnasium"
    return environment


def _observed_dtype(made: Call) -> str | None:
    given = made.argument(0, "id")
    name = given and (given.constant if given.is_constant else given.default_constant)
    family = name.partition("-")[0] if type(name) is str else ""
    # Early versions of gym gave the simple ones float64.
    return (
        "float64" if family in _MUJOCO else "float32" if family in _SIMPLE and made.name == "gymnasium.make" else None
    )


@handles_methods_of(("gymnasium", None))
def _interact(run: Run, call: Call, environment: Value) -> Value | None:
    made = environment.call
    if made is None or call.method not in ("reset", "step"):
        return None
    dtype = _observed_dtype(made)
    library = "numpy" if dtype else None
    observation = dispatch.result_of(run, call, Op.READ).typed(library, dtype, (None,) if dtype else None)
    if call.method == "reset" and made.name == "gymnasium.make":
        return containers.make(run, call.node, "tuple", [observation, dispatch.result_of(run, call)])
    # By gym's version, `reset` gives the observation or a pair, and `step` four things or five.
    result = dispatch.result_of(run, call, Op.READ)
    result.entries = {0: observation}
    if call.method == "reset":
        return result.typed(library, dtype, SOME_AXES if dtype else None)
    result.entries[1] = dispatch.result_of(run, call, Op.SCALAR).typed("python", "float")
    return result
