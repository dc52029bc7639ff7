//! Launches that go right and wrong.

use p2pfuzz::hw::protocol::SECRET_VAR;
use p2pfuzz::hw::{Recipe, Supervisor};
use p2pfuzz::schedule::{Backend, BackendError, Patience, Switch};

use crate::fake::{Act, backend, launch, pids, plan, recipe, under_launcher};

fn failure(mut backend: Supervisor) -> String {
    backend.launch(&launch(2)).unwrap_err().to_string()
}

#[test]
fn a_worker_that_exits_or_babbles_is_quoted() {
    let exits = failure(backend(Recipe::new(["sh", "-c", "echo no luck; exit 7"])));
    assert!(exits.contains("exited with code 7") && exits.ends_with("| no luck"), "{exits}");
    let babbles = failure(backend(Recipe::new(["yes", "blah"])));
    assert!(babbles.contains("prints garbage") && babbles.len() < 200, "{babbles}");
}

#[test]
fn a_crash_while_starting_is_no_finding_and_has_the_drivers_caveat() {
    let mut recipe = recipe(&[Act::Finish, Act::CrashWhileStarting]);
    recipe.caveat = Some("it does that".into());
    let message = failure(backend(recipe));
    assert!(message.starts_with("while starting, rank 1 was killed by SIGABRT"), "{message}");
    assert!(message.contains("SIGABRT (it does that)\n"), "{message}");
}

#[test]
fn a_missing_worker_is_missing() {
    let error = backend(Recipe::new(["no-such-worker"])).launch(&launch(1)).unwrap_err();
    assert!(matches!(&error, BackendError::Missing(text) if text.contains("looked in")), "{error}");
}

#[test]
fn more_ranks_than_devices_are_refused() {
    let mut recipe = recipe(&[]);
    recipe.max_ranks = Some(1);
    assert_eq!(failure(backend(recipe)), "2 ranks are needed, but this machine has devices for 1");
}

#[test]
fn ranks_get_the_launchs_seed() {
    let mut recipe = recipe(&[]);
    recipe.seed_variable = Some("FAKE_SEED".into());
    let (mut backend, mut seeded) = (backend(recipe), launch(2));
    seeded.seed = 7;
    backend.launch(&seeded).unwrap();
    assert_eq!(backend.environment().facts.other["seed"], "7");
}

#[test]
fn a_switch_lasts_for_one_launch() {
    let (mut backend, mut switched) = (backend(recipe(&[])), launch(2));
    switched.switch = Switch(vec![("CCL_FAKE".into(), "1".into())]);
    backend.launch(&switched).unwrap();
    assert_eq!(backend.environment().setting("CCL_FAKE"), Some("1"));
    backend.launch(&launch(2)).unwrap();
    assert!(!backend.environment().settings.contains_key("CCL_FAKE"));
}

#[test]
fn ranks_are_spawned_when_forking_fails() {
    let mut recipe = recipe(&[]);
    recipe.forker =
        Some([vec!["env".into(), "FAKE_FORKER=1".into()], recipe.command.clone()].concat());
    let mut backend = backend(recipe);
    backend.launch(&launch(2)).unwrap();
    assert_eq!(pids(&backend).len(), 2);
}

#[test]
fn ranks_connect_back_over_tcp_with_the_secret_on_no_command_line() {
    let mut backend = under_launcher(&[], "{ranks}", "", Some("127.0.0.1"));
    assert_eq!(backend.capabilities().max_ranks, None);
    backend.launch(&launch(3)).unwrap();
    assert!(backend.run(&plan("ranks 3"), Patience::Long).unwrap().is_clean());

    let of_rank =
        |file| std::fs::read_to_string(format!("/proc/{}/{file}", pids(&backend)[0])).unwrap();
    let environment = of_rank("environ");
    let secret = environment.split('\0').find_map(|text| text.strip_prefix(SECRET_VAR)).unwrap();
    assert!(secret.len() > 32 && !of_rank("cmdline").contains(&secret[1..]));
    assert!(!format!("{:?}", backend.environment()).contains(&secret[1..]));
}

#[test]
fn a_worker_with_the_wrong_secret_is_not_admitted() {
    let stale_worker = format!(r#"CCL_STALE=1 {SECRET_VAR}=old RANK=0 "$@";"#);
    let mut backend = under_launcher(&[], "{ranks}", &stale_worker, Some("127.0.0.1:0"));
    backend.launch(&launch(2)).unwrap();
    assert!(!backend.environment().settings.contains_key("CCL_STALE"));
}

#[test]
fn a_launcher_that_fixes_the_count_has_spares_and_a_limit() {
    let mut backend = under_launcher(&[], "3", "", None);
    assert_eq!(backend.capabilities().max_ranks, Some(3));
    backend.launch(&launch(2)).unwrap();
    assert!(backend.run(&plan("ranks 2"), Patience::Long).unwrap().is_clean());
    assert_eq!(backend.environment().facts.other["local"], "0/2 (rank 0), 1/2 (rank 1)");
    assert!(matches!(backend.launch(&launch(4)), Err(BackendError::Refused(_))));
}

#[test]
fn a_launcher_that_fails_is_quoted() {
    for size in ["2", "{ranks}"] {
        let message = failure(under_launcher(&[], size, "echo no such partition; exit 1;", None));
        assert!(
            message.contains("exited with code 1") && message.ends_with("no such partition"),
            "{message}"
        );
    }
}

#[test]
fn a_worker_of_an_earlier_release_is_refused_with_the_remedy() {
    let mut recipe = recipe(&[]);
    recipe.environment.insert("FAKE_VERSION".into(), "1".into());
    let message = failure(backend(recipe));
    assert!(message.contains("speaks version 1 of the protocol"), "{message}");
    assert!(message.ends_with("install the same p2pfuzz on every machine"), "{message}");
}
