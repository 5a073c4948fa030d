"""Generate the settings reference: python -m burstspark.reference > docs/settings.md"""

from typing import Any

from burstspark.settings import SETTINGS_BY_JOB, Settings, list_setting_fields

_SETTINGS_PAGE_HEADER = """# Settings

Each setting is an option (`--min-people 5`), a key of the TOML file given with `--config` (`min_people = 5`),
and a keyword in Python (`min_people=5`). An option overrides the file, and the file overrides the preset. An
unknown name is an error. `auto` is chosen from the corpus ([how](default.md#settings-chosen-from-the-corpus)), and
the manifest records the choice. `redetect` can change the settings whose stage is `detect`.

`python -m burstspark.reference` writes this page.
"""


def _format_setting_value(value: Any, description: str) -> str:
    if value is None:
        return "auto" if "; auto" in description else ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _render_settings_table(classes: list[type[Settings]], names: set[str]) -> str:
    lines = ["| Option | Stage | Default | `--preset paper` | Meaning |", "|---|---|---|---|---|"]
    for field, text, stage in list_setting_fields(classes[0]):
        if field.name in names:
            defaults = [_format_setting_value(getattr(cls(), field.name), text) for cls in classes]
            paper_values = [
                _format_setting_value(cls.paper_preset[field.name], text)
                for cls in classes
                if field.name in cls.paper_preset
            ]
            cells = (", ".join(dict.fromkeys(values)) for values in (defaults, paper_values))
            option = "--" + field.name.replace("_", "-")
            lines.append(f"| `{option}` | {stage} | {' | '.join(cells)} | {text.removesuffix('; auto')} |")
    return "\n".join(lines)


def render_settings_page() -> str:
    shared_names = set(Settings.__struct_fields__)
    sections = [
        _SETTINGS_PAGE_HEADER,
        "## Both jobs\n\nWhere two values are shown, the first is for topics and the second for tags.\n",
    ]
    sections.append(_render_settings_table(list(SETTINGS_BY_JOB.values()), shared_names))
    for job, cls in SETTINGS_BY_JOB.items():
        sections += [
            f"\n## `{job}`\n",
            _render_settings_table([cls], set(cls.__struct_fields__) - shared_names),
        ]
    return "\n".join(sections)


if __name__ == "__main__":
    print(render_settings_page())
