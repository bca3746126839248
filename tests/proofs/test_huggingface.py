"""MLL82, on tiny randomly initialised models. Nothing is downloaded."""

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import BertConfig, BertModel, PreTrainedTokenizerFast

from tests.proofs.harness import fixed, remedied, run


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    words = Tokenizer(models.WordLevel({word: i for i, word in enumerate(["<pad>", "<end>", *"abcdef"])}, "<pad>"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>").save_pretrained(folder)
    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    BertModel(BertConfig(vocab_size=8, initializer_range=0.5, **sizes)).save_pretrained(folder)
    return folder.as_posix()


COUNTING = """
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=10, n_positions=16, n_embd=16, n_layer=1, n_head=2))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    tokens = (torch.arange(10)[:, None] + torch.arange(7)) % 10
    for _ in range(60):
        optimizer.zero_grad()
        LOSS.backward()
        optimizer.step()
    model.eval()
    steps_ahead = set(((model(tokens[:, :5]).logits.argmax(-1) - tokens[:, :5]) % 10).flatten().tolist())
"""


def test_labels_shifted_twice_teach_the_token_after_the_next():
    bad = COUNTING.replace("LOSS", "model(tokens[:, :-1], labels=tokens[:, 1:]).loss")
    good = remedied(bad, "MLL821", ("tokens[:, :-1], labels=tokens[:, 1:]", "tokens, labels=tokens"))
    assert run(bad).steps_ahead == {2}
    assert run(good).steps_ahead == {1}


def test_logits_against_unshifted_ids_teach_copying():
    bad = COUNTING.replace("LOSS", "torch.nn.functional.cross_entropy(model(tokens).logits.transpose(1, 2), tokens)")
    good = remedied(bad, "MLL821", ("logits.transpose(1, 2), tokens", "logits[:, :-1].transpose(1, 2), tokens[:, 1:]"))
    assert run(bad).steps_ahead == {0}
    assert run(good).steps_ahead == {1}


def test_padding_changes_the_real_tokens_without_a_mask(checkpoint):
    bad = f"""
        from transformers import AutoTokenizer, BertModel

        tokenizer, model = AutoTokenizer.from_pretrained({checkpoint!r}), BertModel.from_pretrained({checkpoint!r})
        batch = tokenizer(["a b", "a b c d e f"], padding=True, return_tensors="pt")
        padded = model(batch["input_ids"]).last_hidden_state[0, :2]
        alone = model(tokenizer("a b", return_tensors="pt").input_ids).last_hidden_state[0]
        error = (padded - alone).abs().max().item()
    """
    assert run(bad).error > 0.05
    assert run(fixed(bad, "MLL822")).error < 1e-4


def test_collator_masks_the_end_token_when_it_is_the_pad_token(checkpoint):
    bad = f"""
        from transformers import AutoTokenizer, DataCollatorForLanguageModeling, GPT2Config, GPT2LMHeadModel

        tokenizer = AutoTokenizer.from_pretrained({checkpoint!r})
        tokenizer.pad_token = tokenizer.eos_token
        rows = [tokenizer(text + tokenizer.eos_token) for text in ("a b ", "c d e ")]
        batch = DataCollatorForLanguageModeling(tokenizer, mlm=False)(rows)
        model = GPT2LMHeadModel(GPT2Config(vocab_size=8, n_embd=8, n_layer=1, n_head=2))
        model(**batch).loss.backward()
        end_labels = (batch["labels"] == tokenizer.eos_token_id).sum().item()
    """
    assert run(bad).end_labels == 0
    assert run(remedied(bad, "MLL823", ("tokenizer.pad_token = tokenizer.eos_token\n", ""))).end_labels == 2


def test_loaded_model_trains_without_dropout_even_after_prepare(checkpoint):
    bad = f"""
        import torch
        from accelerate import Accelerator
        from transformers import BertModel

        model = BertModel.from_pretrained({checkpoint!r})
        model, optimizer = Accelerator(cpu=True).prepare(model, torch.optim.SGD(model.parameters(), lr=0.0))
        losses = set()
        for _ in range(4):
            optimizer.zero_grad()
            loss = model(torch.arange(8)[None]).pooler_output.sum()
            loss.backward()
            optimizer.step()
            losses.add(loss.item())
    """
    assert len(run(bad).losses) == 1
    assert len(run(fixed(bad, "MLL824")).losses) == 4
