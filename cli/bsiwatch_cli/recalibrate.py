"""`bsiwatch recalibrate`"""

from bsiwatch_cli import options
from bsiwatch_cli.output import progress, show_report


def recalibrate(
    source: options.SourcePath,
    out: options.BundleOut,
    model: options.Model = None,
    seed: options.Seed = 0,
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
    """Refit only a bundle's calibration and thresholds."""
    from bsiwatch.scoring.bundle import open_bundle
    from bsiwatch.scoring.writing import require_free
    from bsiwatch_cli.sources import CohortFlags, reading_of, source_lines
    from bsiwatch_training.evaluation import commands

    require_free(out)
    bundle = open_bundle(model)
    flags = CohortFlags(question, lead_hours, min_age, after_hours, nhsn, lab_delay_minutes)
    study, criteria = flags.open(source, reading_of(site_map, timezone, label), bundle.manifest)
    with progress("Scoring and testing", 1) as advance:
        commands.recalibrate(study, criteria, bundle, out, seed)
        advance(1)
    show_report(as_json, out, source_lines(study.source))
