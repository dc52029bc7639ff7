//! The `faults` command.

use std::fmt;

use clap::builder::styling::Style;
use p2pfuzz_schedule::CollectiveKind;
use p2pfuzz_sim::fault::{Condition, Defect, Effect, Flag, Quantity, catalogue};
use serde_json::{Value, json};

use super::exit::{Error, Outcome};
use super::output;

const EXAMPLES: &str = "\
Examples:
  p2pfuzz faults
  p2pfuzz faults --json
  p2pfuzz fuzz --backend sim --fault oneccl-reorder
  p2pfuzz fuzz --backend sim --fault 'bitflip if batched, bytes>64KiB, dtype=bf16'";

const BOLD: Style = Style::new().bold();

/// List the known defects, and the effects and conditions that `--fault` takes
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<Outcome, Error> {
    if args.json {
        output::json(&to_json())?;
    } else {
        output::print(fmt::from_fn(write_listing))?;
    }
    Ok(Outcome::Clean)
}

/// How each condition is written, and what it means.
fn conditions() -> impl Iterator<Item = (String, &'static str)> {
    let flags = Flag::ALL.iter().map(|flag| (flag.name().to_owned(), flag.description()));
    let quantities = (Quantity::ALL.iter())
        .map(|quantity| (format!("{}>=N", quantity.name()), quantity.description()));
    let others = [
        ("bytes%N=0".to_owned(), "Its size is a multiple of N bytes"),
        ("dtype=T".to_owned(), "The send's dtype"),
        ("op=OP".to_owned(), "It is the result of a collective that reduces with this op"),
        ("p=0.05".to_owned(), "A chance, drawn afresh for each message on every run"),
    ];
    let collectives = CollectiveKind::ALL.iter().map(|&kind| {
        (Condition::Collective(kind).to_string(), "It is of this collective, not of a send")
    });
    flags.chain(quantities).chain(others).chain(collectives)
}

fn to_json() -> Value {
    let defect = |defect: &Defect| {
        json!({
            "name": defect.name,
            "behaviour": defect.behaviour,
            "model": defect.model,
            "symptom": defect.fault().effect.symptom(),
            "source": defect.source,
            "releases": defect.releases,
            "known": defect.known.to_string(),
            "profiles": defect.profiles,
            "way_around": defect.way_around,
        })
    };
    let effect = |effect: &Effect| json!({"name": effect.name(), "description": effect.description(), "symptom": effect.symptom()});
    let condition = |(form, description)| json!({"form": form, "description": description});
    json!({
        "version": 1,
        "faults": catalogue().iter().map(defect).collect::<Value>(),
        "effects": Effect::ALL.iter().map(effect).collect::<Value>(),
        "conditions": conditions().map(condition).collect::<Value>(),
    })
}

fn write_listing(f: &mut fmt::Formatter<'_>) -> fmt::Result {
    for defect in catalogue() {
        writeln!(f, "{BOLD}{}{BOLD:#} ({}): {}", defect.name, defect.known, defect.behaviour)?;
        writeln!(f, "  source:     {}", defect.source)?;
        writeln!(f, "  releases:   {}", defect.releases)?;
        writeln!(f, "  profiles:   {}", defect.profiles.join(", "))?;
        writeln!(f, "  model:      {}", defect.model)?;
        writeln!(f, "  workaround: {}\n", defect.way_around)?;
    }
    writeln!(
        f,
        "The model of a reported defect gives its symptom, and says nothing of its cause."
    )?;
    writeln!(f, "\n{BOLD}Effects{BOLD:#}, as in --fault 'EFFECT if CONDITION, CONDITION':")?;
    for effect in Effect::ALL {
        writeln!(f, "  {effect:<13} {}", effect.description())?;
    }
    writeln!(f, "\n{BOLD}Conditions{BOLD:#}; numbers take = != < <= > >=:")?;
    for (form, description) in conditions() {
        writeln!(f, "  {form:<13} {description}")?;
    }
    writeln!(f, "A word holds at either end; `send.WORD` and `recv.WORD` hold at that end.")
}
