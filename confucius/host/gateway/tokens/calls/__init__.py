"""How each family of models writes a tool call. A reply is read as vLLM's parser for that family reads it.

A model learns from what its calls did, so a call must do in training what it will do in serving. That
includes the parser's limits: a tag that ends a value there ends it here.

`formats` is the table of families. `plain`, `tagged`, `gemma` and `harmony` read their calls, and `typed`
gives a value the type that its tool asks for.
"""
