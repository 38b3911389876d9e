"""Simulated stays in the layout of PhysioNet 2019."""

import numpy as np

HEADER = (
    "HR|O2Sat|Temp|SBP|MAP|DBP|Resp|EtCO2|BaseExcess|HCO3|FiO2|pH|PaCO2|SaO2|AST|BUN|Alkalinephos|"
    "Calcium|Chloride|Creatinine|Bilirubin_direct|Glucose|Lactate|Magnesium|Phosphate|Potassium|"
    "Bilirubin_total|TroponinI|Hct|Hgb|PTT|WBC|Fibrinogen|Platelets|Age|Gender|Unit1|Unit2|"
    "HospAdmTime|ICULOS|SepsisLabel"
)


def psv(rows):
    lines = ["|".join(str(row.get(name, "NaN")) for name in HEADER.split("|")) for row in rows]
    return "\n".join([HEADER, *lines]) + "\n"


def write_stays(folder, count, seed=0):
    """A third turn septic, with a rising heart rate and temperature."""
    random = np.random.default_rng(seed)
    folder.mkdir(exist_ok=True)
    for number in range(count):
        hours, rows = int(random.integers(14, 30)), []
        onset = hours - 9 if number % 3 == 0 else 999
        person = {"Age": int(random.integers(20, 90)), "Gender": number % 2}
        for hour in range(1, hours + 1):
            ill = float(np.clip((hour - onset + 4) / 6, 0, 1))
            measured = {
                "HR": round(random.normal(80 + 20 * ill, 12)),
                "Temp": round(random.normal(36.9 + 1.0 * ill, 0.5), 1),
                "MAP": round(random.normal(82, 8)),
                "Resp": round(random.normal(18, 2)),
            }
            rows.append({**person, **measured, "ICULOS": hour, "SepsisLabel": int(hour >= onset)})
        (folder / f"p{number:06}.psv").write_text(psv(rows))
    return folder
