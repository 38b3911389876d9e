"""The site map's page keeps up with the site map's schema."""

import re
from pathlib import Path

from bsiwatch.clinical.catalogue import CriticalLimits, NewVariable
from bsiwatch.clinical.site_map import About, Code, Sender, SiteMap, read_site_map

PAGE = (Path(__file__).parents[2] / "docs" / "site-map.md").read_text()


def test_every_key_is_described():
    described = set(re.findall(r"`\[?(\w+)[^`\n]*`", PAGE))
    keys = {
        field.alias or name
        for schema in (SiteMap, Code, Sender, About, NewVariable, CriticalLimits)
        for name, field in schema.model_fields.items()
    }
    assert keys - described == set()


def test_the_examples_together_are_a_valid_site_map(tmp_path):
    path = tmp_path / "site.toml"
    path.write_text("\n".join(re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)))
    site = read_site_map(path)
    assert site.model_fields_set == set(SiteMap.model_fields)
