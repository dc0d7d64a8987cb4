"""Seeded problems of every op, of the sizes that models have, each on a chip drawn at random."""

import numpy as np

import tilekit as tk
from tilekit import ops
from tilekit.hardware.catalog import chip_names


def random_problems(count, seed=0):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    def size(low, high):
        """Evenly in the logarithm, and as often round as not."""
        drawn = int(np.exp(rng.uniform(np.log(low), np.log(high))))
        return drawn if rng.random() < 0.5 or drawn < 64 else drawn // 64 * 64

    def rows():
        return size(1, 16384), size(16, 32768)

    def image():
        return size(1, 32), size(3, 512), *[size(7, 224)] * 2

    def attention():
        keys, heads = size(64, 32768), pick(8, 16, 32, 64)
        options = {"kv_heads": pick(1, 8, heads), "causal": pick(True, False)}
        return ops.attention(size(1, 32), heads, pick(1, keys), keys, pick(64, 128), "fp16", **options)

    def conv():
        shape, window = image(), pick(1, 3, 3, 5)
        groups, outs = pick((1, size(16, 512)), (1, size(16, 512)), (shape[1], shape[1]))
        weight = outs, shape[1] // groups, window, window
        return ops.conv2d(shape, weight, "fp16", stride=pick(1, 2), padding=window // 2, groups=groups)

    def product():
        return size(1, 16384), size(64, 16384), size(64, 16384)

    makers = [
        *[lambda: ops.matmul(*product(), pick("fp16", "fp16", "bf16", "int8"), trans_b=pick(True, False))] * 3,
        lambda: ops.matmul(size(16, 2048), size(16, 2048), size(16, 2048), "fp16", batch=size(2, 64)),
        lambda: ops.quant_matmul(*product(), "fp16", scheme=pick("w8a8", "w8a8_dynamic", "w8a16", "w4a16")),
        lambda: ops.grouped_matmul(rng.integers(0, size(8, 1024), size(2, 64)) + 1, *product()[1:], "fp16"),
        *[attention] * 2,
        conv,
        lambda: pick(ops.max_pool2d, ops.avg_pool2d)(image(), pick(2, 3), "fp16"),
        lambda: pick(ops.softmax, ops.log_softmax, ops.rms_norm, ops.layer_norm)(rows(), pick("fp16", "fp32")),
        lambda: pick(ops.dynamic_quant, ops.argmax, ops.reduce, ops.cumsum)(rows(), "fp16"),
        lambda: pick(ops.add, ops.gelu, ops.exp, ops.multiply)(rows(), pick("fp16", "fp32")),
        lambda: pick(ops.swiglu, ops.rope)((size(1, 16384), 2 * size(16, 4096)), "fp16"),
        lambda: ops.group_norm((size(1, 32), 128, *[size(7, 128)] * 2), pick(1, 8, 32), "fp16"),
        lambda: ops.transpose((size(1, 64), size(8, 2048), size(8, 2048)), pick((0, 2, 1), (1, 0, 2)), "fp16"),
        lambda: ops.embedding((size(1000, 150_000), size(64, 8192)), size(1, 8192), "fp16"),
        lambda: pick(ops.sort, lambda shape, dtype: ops.topk(shape, 8, dtype))(
            (size(1, 1024), size(16, 65536)), "fp16"
        ),
    ]
    found = []
    while len(found) < count:
        op, chip = pick(*makers)(), pick(*chip_names())
        try:
            op.variants(chip)
        except tk.TilekitError:  # the chip lacks the dtype
            continue
        found.append((op, chip))
    return found
