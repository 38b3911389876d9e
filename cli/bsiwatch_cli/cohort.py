"""`bsiwatch cohort`"""

from bsiwatch_cli import options
from bsiwatch_cli.output import reason_lines, show


def cohort(
    source: options.SourcePath,
    question: options.Question = None,
    lead_hours: options.LeadHours = None,
    min_age: options.MinAge = None,
    after_hours: options.AfterHours = None,
    nhsn: options.Nhsn = False,
    lab_delay_minutes: options.LabDelay = options.LAB_DELAY_MINUTES,
    site_map: options.SiteMapPath = None,
    timezone: options.Timezone = None,
    label: options.Label = None,
    as_json: options.AsJson = False,
) -> None:
    """Count each inclusion step, and list organisms to review."""
    from bsiwatch_cli.sources import CohortFlags, reading_of, source_lines
    from bsiwatch_training.cohorts.summary import summarise

    flags = CohortFlags(question, lead_hours, min_age, after_hours, nhsn, lab_delay_minutes)
    study, criteria = flags.open(source, reading_of(site_map, timezone, label))
    summary = summarise(study, study.select(criteria))
    show(
        as_json,
        summary,
        *source_lines(study.source),
        *reason_lines("Blood cultures", {k: v for k, v in summary["cultures"].items() if v}),
        *reason_lines("Unknown organisms, for the site map", summary["unknown_organisms"]),
        f"Outcome: {summary['outcome']}",
        *(f"  {step['count']:>9,}  {step['step']}" for step in summary["steps"]),
        f"{summary['included']:,} included, {summary['positive']:,} positive",
    )
