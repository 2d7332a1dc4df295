"""Renders HTML reports from Jinja2 templates.

A package keeps its templates in a `templates/` folder. A report extends `offline_page.html` and fills its
blocks `title`, `style` and `body`. That gives a page which loads nothing and runs no script. A report
that needs one allows it by its hash, in the block `policy`.
"""

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined, Template


def load_template(package: str, name: str) -> Template:
    """Loads `templates/NAME` from `package`. Values are HTML-escaped, and an undefined name is an error."""
    loader = ChoiceLoader([PackageLoader(package), PackageLoader("walnut_edge.common")])
    environment = Environment(
        loader=loader,
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(name)
