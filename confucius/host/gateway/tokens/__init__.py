"""Tokens in, tokens out: the gateway keeps a rollout's token ids, so that the rollout is one training row.

`sequence` extends the ids from call to call. `chat_format` turns new messages into ids, and sampled ids into
a reply, with `calls`. `server` samples from vLLM or SGLang, and `experts` handles a mixture of experts'
routing. `chat_server` is the same two servers when they render the prompts themselves.
"""
