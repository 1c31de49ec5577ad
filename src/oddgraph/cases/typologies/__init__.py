"""The typologies of `scan` on timed edges. Each module finds and scores the candidates of one or a few of them."""
