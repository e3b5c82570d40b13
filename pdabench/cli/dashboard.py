"""`pdabench dashboard`"""

from collections.abc import Sequence

from pdabench.cli.parsing import CommandParser
from pdabench.training import dashboard
from pdabench.training.tracking import DEFAULT_PROJECT, project_name, wandb_settings
from pdabench.util.yaml_text import dump_yaml


def run(arguments: Sequence[str], summary: str) -> None:
    parser = CommandParser(
        "dashboard",
        "[--entity NAME] [--project NAME] [--url URL] [--dry_run]",
        summary,
        "pdabench dashboard --project pdabench",
    )
    parser.add_argument("--entity", metavar="NAME", help="WANDB_ENTITY, or else your default one")
    parser.add_argument(
        "--project", metavar="NAME", help=f"WANDB_PROJECT, or else {DEFAULT_PROJECT}"
    )
    parser.add_argument("--url", help="update this workspace, made elsewhere; `new` makes another")
    parser.add_argument("--dry_run", action="store_true", help="print the workspace and stop")
    options = parser.read(arguments)
    entity = options.entity or wandb_settings().entity
    project = project_name(options.project)
    if options.dry_run:
        about = {"name": dashboard.NAME, "entity": entity, "project": project}
        print(
            dump_yaml(
                about | {"group_by": list(dashboard.GROUP_BY), "sections": dashboard.layout()}
            ),
            end="",
        )
    else:
        print(dashboard.publish(entity, project, options.url))
