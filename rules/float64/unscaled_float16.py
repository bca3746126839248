from collections.abc import Iterator

from mllint.api import Call, Finding, Module, Op, Premise, Role, Severity, Site, Value, flow, rule
from mllint.domain.rows import Trait
from mllint.queries import gradients, purpose, steps
from mllint.queries.module import remembered

from . import _autocast

_SMALLEST_SCALE = 32


@rule("MLL403", "unscaled-float16", Severity.WARNING, needs={"torch"})
def check(module: Module) -> Iterator[Finding]:
    """A loss from float16 `autocast` is not scaled.

    Gradients that are too small for float16 become zero. The more outputs a mean loss covers, the more are lost: the
    last layer's gradient is off by 0.2% with 320 outputs, by 4% with a million and by 87% with 16 million. float16 is
    the default of `autocast("cuda")` and of `torch.cuda.amp.autocast()`.

    Bad:
    ```python
    import torch

    def train(net, optimizer, batches):
        for x in batches:
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = net(x).mean()
            loss.backward()
            optimizer.step()
    ```

    Good:
    ```python
    import torch

    def train(net, optimizer, batches):
        scaler = torch.amp.GradScaler()
        for x in batches:
            optimizer.zero_grad()
            with torch.autocast("cuda"):
                loss = net(x).mean()
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
    ```

    Not reported: bfloat16, which is the default on the CPU; a dtype or `enabled=` from configuration; programs with any
    scaler, or a loss multiplied by hand; a `backward` that Accelerate, Fabric, Lightning, DeepSpeed or Apex runs; only
    a frozen part under `autocast`; gradients that no optimizer applies.

    Fix: none.
    """
    for backward in gradients.backward_calls(module):
        loss = gradients.loss_of(backward)
        if loss is not backward.receiver or backward.args or not (found := _float16_pass(module, backward, loss)):
            continue
        block, step = found
        in_hook = any(purpose.is_training_step(activation.function) for activation in backward.stack())
        yield Finding(
            backward,
            f"`{backward.title}()` runs in float16 with no loss scaling, so small gradients become zero",
            "pass `dtype=torch.bfloat16` to `autocast`, or scale the loss with a `torch.amp.GradScaler`",
            because=[
                Premise("the forward pass runs in float16", True, at=block),
                Premise("nothing scales the loss", not (_has_scaler(module) or _is_scaled(loss) or in_hook)),
            ],
            harm=(step, "this step applies what is left of the gradients"),
            cause=block,
        )


def _float16_pass(module: Module, backward: Call, loss: Value) -> tuple[Site, Call] | None:
    """The float16 block in which a trained model computes a part of the loss, and the step that trains it."""
    for part in sorted(gradients.ingredients(module, loss), key=lambda part: part.time):
        around = _autocast.around(part)
        if not around or part.call is None or part.context.no_grad or not gradients.flows_back_to(module, part):
            continue
        block, autocast = around[-1]
        if block.manager.call is autocast and _is_float16(autocast):
            later = flow.on_from(steps.of_model(module, part.call.callee), backward.time)
            if step := next((step for step in later if backward.precedes(step)), None):
                return block, step
    return None


def _is_float16(autocast: Call) -> bool:
    switch, dtype, device = _autocast.switch(autocast), autocast.slot("dtype"), autocast.slot("device")
    if autocast.has_unknown_arguments or (switch is not None and switch.constant is not True):
        return False
    if dtype is not None:
        return dtype.name.rpartition(".")[2] in ("float16", "half")
    if device is None or device is switch:
        return not autocast.has(Trait.CASTS_TO_BFLOAT16)
    return any(part.constant == "cuda" for part in _device_names(device))


def _device_names(device: Value) -> Iterator[Value]:
    """The strings behind `name`, or behind `torch.device(name).type`."""
    for option in (device.inputs[0] if device.key == "type" else device).options:
        for name in option.inputs if option.role is Role.DEVICE else (option,):
            yield from name.options


@remembered
def _has_scaler(module: Module) -> bool:
    is_built = any(call.result.role is Role.SCALER for call in module.record.calls)
    return is_built or bool(module.method_calls("scale", "scale_loss", "unscale_"))


def _is_scaled(loss: Value) -> bool:
    """By hand, or by code that the analysis cannot see, such as Apex's `with amp.scale_loss(...)`."""
    for option in loss.options:
        factors = [part for part in option.inputs if part.is_constant or not part.inputs or part.op is Op.ATTRIBUTE]
        is_large = any(not f.is_python_number or not f.is_constant or f.constant >= _SMALLEST_SCALE for f in factors)
        if option.op is Op.ENTER or (option.op is Op.MULTIPLY and is_large):
            return True
    return False
