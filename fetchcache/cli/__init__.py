"""The `fetchcache` command. Data goes to stdout, and everything else to stderr."""

import os
import sys
from importlib import import_module
from typing import Any

import click

from fetchcache.errors import FetchcacheError

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE


class _Commands(click.Group):
    """Imports only the command that runs, so that `run` starts fast."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return ["get", "key", "run", "store"]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = import_module(f"fetchcache.cli.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            sys.exit(_INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # for the last flush
            sys.exit(_PIPE_CLOSED)
        except (FetchcacheError, ImportError, OSError) as error:
            raise click.ClickException(str(error)) from None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="fetchcache")
def main() -> None:
    """Don't pay twice, for a fetch or for output that you already have.

    \b
    Examples:
      fetchcache get -i urls.txt -o pages/
      fetchcache key 'https://Example.com/a/?utm_source=feed'
      fetchcache run --session job-7 -- git diff
    """
