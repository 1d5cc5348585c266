"""Downloads SmolLM2-135M-Instruct and writes it, for llama.cpp, to the file named by the argument."""

import json
import sys
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import deserialize


def fetch(name):
    return Path(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)).read_bytes()


def describe(writer, config):
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])


def add_tokenizer(writer):
    tokenizer = json.loads(fetch("tokenizer.json"))
    ids = tokenizer["model"]["vocab"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if it in special else kinds.NORMAL for it in tokens])
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_add_bos_token(False)
    writer.add_chat_template(json.loads(fetch("tokenizer_config.json"))["chat_template"])


def add_weights(writer, config):
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    half_head = config["hidden_size"] // config["num_attention_heads"] // 2
    for name, tensor in deserialize(fetch("model.safetensors")):
        # A bfloat16 is the upper half of a float32.
        bits = np.frombuffer(tensor["data"], np.uint16).astype(np.uint32) << 16
        values = bits.view(np.float32).reshape(tensor["shape"])
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring rows together, and the checkpoint a head's two halves.
            halves = values.reshape(-1, 2, half_head, values.shape[1])
            values = halves.swapaxes(1, 2).reshape(values.shape)
        stored = values.astype(np.float16) if values.ndim > 1 else values
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored)


def main():
    config = json.loads(fetch("config.json"))
    writer = gguf.GGUFWriter(sys.argv[1], "llama")
    describe(writer, config)
    add_tokenizer(writer)
    add_weights(writer, config)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
