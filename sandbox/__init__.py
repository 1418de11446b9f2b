"""Running untrusted commands: the lowest layer, which no environment uses yet."""

__all__: list[str] = []
