"""The coordinator's Flower ServerApp."""

from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from tada_server.config import CoordinatorConfig
from tada_server.rounds.federation import Federation
from tada_server.rounds.tracking import OnRound


def server_app(
    folder: Path, config: CoordinatorConfig, on_round: OnRound | None = None
) -> ServerApp:
    """The app of the federation in ``folder``. It goes on from the last checkpoint there."""
    app = ServerApp()

    @app.main()
    def main(grid: Grid, context: Context) -> None:
        Federation(folder, config, grid, on_round).run()

    return app
