"""MIMIC-IV's items. A unit is the one that the item is defined in, for rows that give none."""

from bsiwatch.clinical.site_map import Code


def _codes(items: dict[tuple[str, str], tuple[int, ...]]) -> dict[str, Code]:
    return {
        str(item): Code(variable=variable, unit=unit)
        for (variable, unit), item_ids in items.items()
        for item in item_ids
    }


# Labs are copied into chartevents too. They are taken from labevents alone.
CHART_ITEMS = _codes(
    {
        ("heart_rate", "/min"): (220045,),
        ("sbp", "mm[Hg]"): (220179, 220050, 225309),
        ("dbp", "mm[Hg]"): (220180, 220051, 225310),
        ("map", "mm[Hg]"): (220181, 220052, 225312),
        ("respiratory_rate", "/min"): (220210, 224690),
        ("temperature", "Cel"): (223762,),
        ("temperature", "[degF]"): (223761,),
        ("spo2", "%"): (220277,),
        ("glucose", "mg/dL"): (225664,),
        ("fio2", "%"): (223835,),
        ("etco2", "mm[Hg]"): (228640,),
    }
)
# This item mostly includes potassium, so it is worked out again from the three below.
ANION_GAP = "50868"
SODIUM = "50983"
CHLORIDE = "50902"
BICARBONATE = "50882"
# A pCO2 is left out if its specimen's `GAS_SOURCE` is one of `VENOUS_SOURCES`.
PCO2 = "50818"
GAS_SOURCE = "52033"
VENOUS_SOURCES = ("VEN.", "CENTRAL VENOUS.", "MIX.")
LAB_ITEMS = _codes(
    {
        ("glucose", "mg/dL"): (50931, 50809),
        ("anion_gap", "mmol/L"): (50868,),
        ("bicarbonate", "mmol/L"): (50882,),
        ("bun", "mg/dL"): (51006,),
        ("creatinine", "mg/dL"): (50912,),
        ("calcium", "mg/dL"): (50893,),
        ("chloride", "mmol/L"): (50902,),
        ("sodium", "mmol/L"): (50983,),
        ("potassium", "mmol/L"): (50971,),
        ("lactate", "mmol/L"): (50813,),
        ("wbc", "10*3/uL"): (51301,),
        ("platelets", "10*3/uL"): (51265,),
        ("hemoglobin", "g/dL"): (51222,),
        ("hematocrit", "%"): (51221,),
        ("pt", "s"): (51274,),
        ("ptt", "s"): (51275,),
        ("inr", "1"): (51237,),
        ("magnesium", "mg/dL"): (50960,),
        ("phosphate", "mg/dL"): (50970,),
        ("bilirubin", "mg/dL"): (50885,),
        ("albumin", "g/dL"): (50862,),
        ("crp", "mg/L"): (50889,),
        ("ph", "[pH]"): (50820,),
        ("paco2", "mm[Hg]"): (50818,),
        ("base_excess", "mmol/L"): (50802,),
        ("neutrophils", "%"): (51256,),
        ("lymphocytes", "%"): (51244,),
        ("monocytes", "%"): (51254,),
        ("eosinophils", "%"): (51200,),
        ("basophils", "%"): (51146,),
        ("alp", "U/L"): (50863,),
        ("ggt", "U/L"): (50927,),
        ("rdw", "%"): (51277,),
    }
)
BLOOD_CULTURES = ("BLOOD CULTURE", "BLOOD CULTURE ( MYCO/F LYTIC BOTTLE)")
