"""Checks the decode step against transformers' Qwen3 on the same random weights, and times it. It needs a GPU."""

import statistics

import torch
import transformers
from model import Decoder, Shape, random_weights

CONTEXT, CHECKED, TIMED = 512, 32, 64


def reference_logits(shape, weights, tokens, dtype):
    config = transformers.Qwen3Config(
        vocab_size=shape.vocabulary,
        hidden_size=shape.hidden,
        intermediate_size=shape.inner,
        num_hidden_layers=shape.layers,
        num_attention_heads=shape.heads,
        num_key_value_heads=shape.groups,
        head_dim=shape.width,
        rope_theta=shape.theta,
        tie_word_embeddings=True,
    )
    with tokens.device, torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype)
        model.load_state_dict(weights | {"lm_head.weight": weights["model.embed_tokens.weight"]})
        return model(tokens[None]).logits[0, -CHECKED:].float()


def our_logits(decoder, step, tokens):
    """Feeds every token through the step, which so fills its own cache."""
    logits = []
    for position, token in enumerate(tokens):
        decoder.now[0] = token
        step()
        if position >= len(tokens) - CHECKED:
            logits.append(decoder.logits.clone())
            assert decoder.now.tolist() == [decoder.logits.argmax(), position + 1]
    return torch.stack(logits)


def tokens_a_second(decoder, graph):
    """The median of nine runs, each of which generates TIMED tokens after a context of CONTEXT."""
    rates = []
    for _ in range(9):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        decoder.now[1] = CONTEXT
        start.record()
        for _ in range(TIMED):
            graph.replay()
        end.record()
        end.synchronize()
        rates.append(1000 * TIMED / start.elapsed_time(end))
    return statistics.median(rates)


def distance(logits, exact):
    return float((logits - exact).norm() / exact.norm())


def main():
    shape = Shape()
    weights = random_weights(shape, "cuda")
    tokens = torch.randint(shape.vocabulary, (CONTEXT + 1,), generator=torch.Generator().manual_seed(1)).cuda()
    exact = reference_logits(shape, weights, tokens, torch.float32)
    allowed = distance(reference_logits(shape, weights, tokens, torch.bfloat16), exact)
    print(f"{torch.cuda.get_device_name()}: transformers in bfloat16 is {allowed:.2%} from transformers in float32")
    for overlap in (False, True):
        decoder = Decoder(shape, weights, overlap=overlap)
        graph = decoder.capture()
        logits = our_logits(decoder, graph.replay, tokens)
        print(
            f"{'with' if overlap else 'without'} overlapped launches: {tokens_a_second(decoder, graph):.0f} tokens a "
            f"second, {distance(logits, exact):.2%} from float32, and the same likeliest token at "
            f"{int((logits.argmax(1) == exact.argmax(1)).sum())} of {CHECKED} positions"
        )
        assert distance(logits, exact) < allowed


if __name__ == "__main__":
    main()
