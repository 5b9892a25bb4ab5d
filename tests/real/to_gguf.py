"""Rewrites SmolLM2's weights as the file that llama.cpp loads: `to_gguf.py FOLDER FILE`.

The numbers stay bfloat16, so this only moves bytes, and needs no numerical library.
"""

import json
import re
import struct
import sys
from pathlib import Path

ALIGNMENT = 32
F32, BF16 = 0, 30
NORMAL_TOKEN, CONTROL_TOKEN = 1, 3
NAMES = {
    "embed_tokens": "token_embd",
    "norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    "self_attn.q_proj": "attn_q",
    "self_attn.k_proj": "attn_k",
    "self_attn.v_proj": "attn_v",
    "self_attn.o_proj": "attn_output",
    "mlp.gate_proj": "ffn_gate",
    "mlp.up_proj": "ffn_up",
    "mlp.down_proj": "ffn_down",
}


def text(value):
    return struct.pack("<Q", len(value.encode())) + value.encode()


def typed(value):
    """A value of the header, after the number of its type."""
    match value:
        case int():
            return struct.pack("<II", 4, value)
        case float():
            return struct.pack("<If", 6, value)
        case str():
            return struct.pack("<I", 8) + text(value)
        case [str(), *_]:
            return struct.pack("<IIQ", 9, 8, len(value)) + b"".join(map(text, value))
        case _:
            return struct.pack(f"<IIQ{len(value)}i", 9, 5, len(value), *value)


def settings(folder, config):
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    chat = json.loads((folder / "tokenizer_config.json").read_bytes())
    vocabulary = tokenizer["model"]["vocab"]
    special = {token["id"] for token in tokenizer["added_tokens"]}
    return {
        "general.architecture": "llama",
        "llama.block_count": config["num_hidden_layers"],
        "llama.context_length": config["max_position_embeddings"],
        "llama.embedding_length": config["hidden_size"],
        "llama.feed_forward_length": config["intermediate_size"],
        "llama.attention.head_count": config["num_attention_heads"],
        "llama.attention.head_count_kv": config["num_key_value_heads"],
        "llama.attention.layer_norm_rms_epsilon": config["rms_norm_eps"],
        "llama.rope.freq_base": float(config["rope_theta"]),
        "tokenizer.ggml.model": "gpt2",
        "tokenizer.ggml.pre": "smollm",
        "tokenizer.ggml.tokens": sorted(vocabulary, key=vocabulary.get),
        "tokenizer.ggml.token_type": [
            CONTROL_TOKEN if number in special else NORMAL_TOKEN
            for number in range(len(vocabulary))
        ],
        "tokenizer.ggml.merges": tokenizer["model"]["merges"],
        "tokenizer.ggml.bos_token_id": config["bos_token_id"],
        "tokenizer.ggml.eos_token_id": config["eos_token_id"],
        "tokenizer.chat_template": chat["chat_template"],
    }


def interleaved(data, rows, head_rows):
    """Rotary embeddings pair a head's two halves there, and neighbouring rows here."""
    width = len(data) // rows
    order = (
        head + pair + half
        for head in range(0, rows, head_rows)
        for pair in range(head_rows // 2)
        for half in (0, head_rows // 2)
    )
    return b"".join(data[row * width : (row + 1) * width] for row in order)


def tensors(folder, config):
    weights = memoryview((folder / "model.safetensors").read_bytes())
    start = 8 + struct.unpack_from("<Q", weights)[0]
    entries = json.loads(bytes(weights[8:start]))
    entries.pop("__metadata__", None)
    for name, entry in entries.items():
        layer, part = re.fullmatch(r"model\.(?:layers\.(\d+)\.)?(.+)\.weight", name).groups()
        first, last = entry["data_offsets"]
        data, shape, kind = weights[start + first : start + last], entry["shape"], BF16
        if len(shape) == 1:
            # Norms must be 32 bits wide, and a bfloat16 is the upper half of such a number.
            data = b"".join(b"\0\0" + data[at : at + 2] for at in range(0, len(data), 2))
            kind = F32
        elif NAMES[part] in ("attn_q", "attn_k"):
            head_rows = config["hidden_size"] // config["num_attention_heads"]
            data = interleaved(data, shape[0], head_rows)
        yield (f"blk.{layer}." if layer else "") + f"{NAMES[part]}.weight", shape, kind, data


def padding(length):
    return bytes(-length % ALIGNMENT)


def main(folder, target):
    config = json.loads((folder / "config.json").read_bytes())
    pairs, parts = settings(folder, config), list(tensors(folder, config))
    header = b"GGUF" + struct.pack("<IQQ", 3, len(parts), len(pairs))
    header += b"".join(text(key) + typed(value) for key, value in pairs.items())
    offset = 0
    for name, shape, kind, data in parts:
        layout = struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape[::-1], kind, offset)
        header += text(name) + layout
        offset += len(data) + len(padding(len(data)))
    with target.open("wb") as file:
        for data in [header, *(data for *_, data in parts)]:
            file.writelines([data, padding(len(data))])


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
