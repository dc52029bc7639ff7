//! Releases, the user's settings, and those that a campaign varies.

use p2pfuzz_hw::Supervisor;
use p2pfuzz_hw::torch::{Torch, TorchBackend};
use p2pfuzz_schedule::{Backend, Launch, Switch};
use p2pfuzz_sim::fault::Conditions;

use crate::common::{Program, p2pfuzz, python, write_file};
use crate::{message, options, sabotaged};

fn on_gloo(command: &str) -> Program {
    p2pfuzz([command, "--backend", "torch:gloo", "--python", &python()])
}

#[test]
#[ignore = "needs torch"]
fn nccl_gets_the_profile_of_its_release() {
    for (sabotage, profile) in [("one_nvidia_gpu", "nccl"), ("torch_2_15", "nccl-eager")] {
        let (_, dir) = sabotaged(TorchBackend::Nccl, sabotage);
        let mut nccl = Torch::new(TorchBackend::Nccl);
        nccl.python = Some(dir.path().join("python"));
        nccl.share_gpu = true;
        let capabilities = Supervisor::new(nccl, options()).capabilities();
        assert_eq!(capabilities.profile, profile);
        assert!(capabilities.queued && capabilities.settings.len() > 10);
    }
}

#[test]
#[ignore = "needs torch"]
fn torch_is_imported_again_only_for_a_setting_that_the_import_may_read() {
    let (mut gloo, dir) = sabotaged(TorchBackend::Gloo, "logs_imports");
    let (proto, pages) = (("NCCL_PROTO", "LL"), ("THP_MEM_ALLOC_ENABLE", "1"));
    for settings in [&[proto][..], &[], &[pages], &[pages, proto], &[]] {
        let mut launch = Launch::new(message(0, "").world, 0);
        launch.switch =
            Switch(settings.iter().map(|&(name, it)| (name.into(), it.into())).collect());
        gloo.launch(&launch).unwrap();
        let has_proto = gloo.environment().settings.contains_key(proto.0);
        assert_eq!(has_proto, settings.contains(&proto));
    }
    let imports = std::fs::read_to_string(dir.path().join("records/imports")).unwrap();
    assert_eq!(imports, "- -\n- 1\n- -\n");
}

#[test]
#[ignore = "needs torch"]
fn floats_are_not_sent_while_torch_looks_for_nans() {
    let dir = tempfile::tempdir().unwrap();
    let run = |dtype: &str| {
        let text = format!(
            "ranks 2; rank 0: buf a {dtype}[999]; send a to 1
             rank 1: buf a {dtype}[999]; recv a from 0"
        );
        let run = on_gloo("run").arg(write_file(&dir, "one.p2p", text)).args(["--repeat", "1"]);
        run.env("TORCH_DIST_NAN_CHECK", "1").run()
    };
    run("i32").exits(0);
    let refused = run("f16").logs("TORCH_DIST_NAN_CHECK=1 makes NaNs an error");
    assert!(matches!(refused.status.code(), Some(2 | 3)), "{refused}");
}

#[test]
fn the_nan_check_leaves_out_floats_in_words_that_a_campaign_reads() {
    // The variable can be set only for another process: this test, started again.
    const NAME: &str = "settings::the_nan_check_leaves_out_floats_in_words_that_a_campaign_reads";
    if std::env::var_os("TORCH_DIST_NAN_CHECK").is_none() {
        let again = Program::new(std::env::current_exe().unwrap()).args(["--exact", NAME]);
        again.env("TORCH_DIST_NAN_CHECK", "1").run().exits(0).prints("1 passed");
        return;
    }
    let exclusions =
        crate::torch(TorchBackend::Gloo, "/bin/sh", options()).capabilities().exclusions;
    let parse = |text: &str| text.parse::<Conditions>().unwrap();
    let excluded: Vec<_> =
        exclusions.iter().map(|exclusion| parse(&exclusion.conditions)).collect();
    for floats in ["dtype=f16", "dtype=f64", "all-to-all, dtype=bf16", "broadcast, dtype=f32"] {
        assert!(excluded.contains(&parse(floats)), "{floats}");
    }
    assert!(!excluded.contains(&parse("dtype=i32")));
}

#[test]
fn a_setting_that_changes_the_rules_is_refused_with_its_remedy() {
    let run = p2pfuzz(["run", "examples/conformance/one-message.p2p", "--backend", "torch:nccl"]);
    let refused = run.env("TORCH_NCCL_BLOCKING_WAIT", "1").run();
    refused.exits(3).logs("unset TORCH_NCCL_BLOCKING_WAIT");
}
