"""The public questions, each answered once, over a `Design`."""
