//! Made-up jobs with a known cause, some of whose dumps are lost, stale, empty or cut.

mod job;
mod oracle;
mod write;

use std::collections::BTreeMap;
use std::fmt;

use p2pfuzz::dumps::{Analysis, Cause, Job};
use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use tempfile::TempDir;

use crate::common::write_file;
use job::{Kind, Program, Run};
use write::Format;

const JOBS: u64 = 10_000;
const NOW_NS: u64 = 1_790_000_000_000_000_000;
const HOUR_NS: u64 = 3_600_000_000_000;

const ALL_KINDS: &[Kind] = &[Kind::AllReduce, Kind::Message, Kind::Exchange];
const UNBATCHED: &[Kind] = &[Kind::AllReduce, Kind::Message];

struct Case {
    format: Format,
    run: Run,
    /// The ranks whose dumps were spoiled.
    missing: Vec<usize>,
    answer: (Cause, Vec<u32>),
}

impl Case {
    fn judge(format: Format, kinds: &[Kind], rng: &mut impl Rng) -> Self {
        let is_gloo = format.library() == "gloo";
        let program = Program::draw(kinds, rng);
        let (run, earlier_run) = (program.clone().run(is_gloo, rng), program.run(is_gloo, rng));
        let mut missing = run.program.groups[0].clone();
        let dump = |&rank: &usize| Some(write::dump(&run, rank, format, NOW_NS));
        let mut dumps: Vec<_> = missing.iter().map(dump).collect();
        missing.shuffle(rng);
        missing.truncate((missing.len() - 1).min(*[0, 1, 1, 1, 2, 3].choose(rng).unwrap()));
        for &rank in &missing {
            let whole = dumps[rank].take().unwrap();
            dumps[rank] = match rng.random_range(0..5) {
                0 => None,
                // A dump with only unfinished ops may have no times to tell its age by.
                1 if format != Format::NcclOnlyActive => {
                    Some(write::dump(&earlier_run, rank, format, NOW_NS - HOUR_NS))
                }
                2 => Some(String::new()),
                3 => Some(r#"{"pg_config":{},"pg_status":{},"entries":[]}"#.into()),
                _ => Some(whole[..rng.random_range(1..whole.len())].into()),
            };
        }
        let job = if dumps.contains(&None) {
            let folder = TempDir::new().unwrap();
            for (rank, dump) in dumps.iter().enumerate() {
                dump.as_ref().map(|dump| write_file(&folder, &format!("rank_{rank}"), dump));
            }
            Job::load(folder.path(), &[]).unwrap()
        } else {
            Job::parse("job", dumps.iter().flatten().map(String::as_bytes)).unwrap()
        };
        let analysis = Analysis::new(&job).unwrap();
        let result = serde_json::to_value(analysis.result()).unwrap();
        let readings = result["readings"].as_array().unwrap().len();
        assert_eq!(readings > 1, analysis.cause() == Cause::Unknown, "{analysis}");
        Self { format, answer: (analysis.cause(), analysis.culprits().to_vec()), run, missing }
    }

    /// Whether the answer claims nothing but the fault that was put in.
    fn is_true(&self) -> bool {
        let Self { format, run, answer: (cause, culprits), .. } = self;
        let is_possible = match cause {
            Cause::Unknown => culprits.is_empty(),
            Cause::None => (0..run.program.ranks()).all(|rank| run.open_posts(rank).is_empty()),
            // One culprit of a deadlock may be in a receive that isn't recorded.
            Cause::StoppedRank if format.hides_messages() => true,
            &cause => cause == run.cause,
        };
        is_possible && culprits.iter().all(|&rank| run.culprits.contains(&(rank as usize)))
    }
}

/// A bar follows each rank's finished posts.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { format, run, missing, answer } = self;
        let Run { cause, culprits, .. } = run;
        writeln!(f, "{format:?}, {cause} {culprits:?} without {missing:?} gets {answer:?}")?;
        for (rank, posts) in run.posts.iter().enumerate() {
            let mut words: Vec<_> =
                posts.iter().map(|post| run.program.describe(post.event)).collect();
            words.insert(run.finished[rank], "|".into());
            writeln!(f, "  {rank}: {}", words.join(" "))?;
        }
        Ok(())
    }
}

fn assert_none(mut wrong: Vec<String>) {
    wrong.sort_by_key(String::len);
    let shortest = &wrong[..wrong.len().min(16)];
    assert!(wrong.is_empty(), "{} are wrong, among them:\n{}", wrong.len(), shortest.concat());
}

#[test]
fn the_answer_is_the_true_one_exactly_when_the_dumps_fit_no_other() {
    let formats = [
        (Format::Nccl, ALL_KINDS),
        (Format::Nccl, ALL_KINDS),
        (Format::Nccl2, UNBATCHED),
        (Format::Gloo2_16, UNBATCHED),
    ];
    let mut counts: BTreeMap<_, u64> = BTreeMap::new();
    let mut wrong = Vec::new();
    for seed in 0..JOBS {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let &(format, kinds) = formats.choose(rng).unwrap();
        let case = Case::judge(format, kinds, rng);
        let proven = oracle::answer(&case.run, &case.missing, format);
        if !case.is_true() || case.answer != proven {
            wrong.push(format!("seed {seed}, {proven:?} is proven: {case}"));
        }
        *counts.entry((proven.0.to_string(), case.missing.len().min(1))).or_default() += 1;
    }
    assert_none(wrong);
    // Every cause must come up, and all but `none` with dumps spoiled too.
    println!("{counts:?}");
    counts.remove(&("unknown".into(), 0));
    assert!(counts.len() == 8 && counts.values().all(|&count| count > JOBS / 100), "{counts:?}");
}

/// The oracle doesn't model what these leave out, so `unknown` is always allowed.
#[test]
fn dumps_that_hold_less_never_get_a_wrong_answer() {
    let mut wrong = Vec::new();
    for seed in 0..JOBS / 2 {
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let formats = [
            Format::NcclWrapped(rng.random_range(1..12)),
            Format::NcclOnlyActive,
            Format::Nccl2,
            Format::Gloo2_9,
            Format::Gloo2_9TimedOut,
            Format::Xccl2_9,
            Format::Xccl2_10,
            Format::Xccl2_13,
        ];
        let case = Case::judge(*formats.choose(rng).unwrap(), ALL_KINDS, rng);
        if !case.is_true() {
            wrong.push(format!("seed {seed}: {case}"));
        }
    }
    assert_none(wrong);
}
