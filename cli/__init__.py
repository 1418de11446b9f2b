"""The `turngym` command."""

__all__ = ["main"]


def main() -> None:
    from turngym.cli.commands import app

    app()
