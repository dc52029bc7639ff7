//! The `faults` command, and the manual's tables.

use p2pfuzz::sim::fault::{Effect, Flag, Quantity, catalogue};

use crate::common::{p2pfuzz, root};

#[test]
fn the_listing_has_every_defect_with_its_source_and_workaround() {
    let mut listing = p2pfuzz(["faults"]).run().exits(0);
    for defect in catalogue() {
        listing = listing.prints(&format!("{} ({})", defect.name, defect.known));
        for fact in [defect.source, defect.releases, defect.model, defect.way_around] {
            listing = listing.prints(fact);
        }
    }
}

#[test]
fn the_json_has_the_same() {
    let json = p2pfuzz(["faults", "--json"]).run().exits(0).json();
    assert_eq!(json["version"], 1);
    assert_eq!(json["faults"].as_array().unwrap().len(), catalogue().len());
    assert_eq!(json["faults"][0]["name"], "b60-batch-corruption");
    assert_eq!(json["faults"][0]["known"], "reported");
}

#[test]
fn the_manual_has_a_row_for_every_effect_and_condition() {
    let effects = Effect::ALL.iter().map(|effect| {
        format!("| `{effect}` | {} | `{}` |", effect.description(), effect.symptom())
    });
    let flags = Flag::ALL.iter().map(|flag| (flag.name(), flag.description()));
    let quantities = Quantity::ALL.iter().map(|quantity| (quantity.name(), quantity.description()));
    let conditions = flags.chain(quantities).map(|(name, text)| format!("| `{name}` | {text} |"));
    let manual = std::fs::read_to_string(root().join("docs/faults.md")).unwrap();
    let rows = effects.chain(conditions);
    let missing: Vec<_> = rows.filter(|row| !manual.lines().any(|line| line == row)).collect();
    assert!(missing.is_empty(), "docs/faults.md lacks:\n{}", missing.join("\n"));
}
