"""The record says which context managers are entered round a site."""

from tests.core.support import Analysis


def test_a_block_covers_callees_and_decorated_functions():
    module = Analysis("""
        import torch

        @torch.no_grad()
        def helper():
            print("inside")

        with torch.autocast("cpu"):
            helper()
        print("after")
    """).module
    inside, after = module.calls_to("builtins.print")
    assert [block.manager.call.name for block in inside.context.blocks] == ["torch.autocast", "torch.no_grad"]
    assert all(block.time < inside.time <= block.end < after.time for block in module.record.blocks)
    assert after.context.blocks == ()
