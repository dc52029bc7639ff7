//! What ranks print, and what a report may show of them.

use p2pfuzz::hw::Recipe;
use p2pfuzz::hw::protocol::Reply;
use p2pfuzz::schedule::{Backend, BackendError, Patience, Setting, SettingValue};

use crate::fake::{Act, backend, launch, plan, recipe, under_launcher};

fn prints(line: &str, then: Act) -> Act {
    Act::Print(line.into(), then.into())
}

#[test]
fn every_kind_of_failure_has_each_ranks_last_output_without_credentials() {
    let error = Act::Reply(Reply::Error { step: 0, message: "at https://me:S3@h/".into() });
    for failure in [Act::HangAt(0), error, Act::Crash] {
        let acts = [prints("zero", Act::Finish), prints("one token=S3", failure)];
        for mut backend in [backend(recipe(&acts)), under_launcher(&acts, "{ranks}", "", None)] {
            backend.launch(&launch(2)).unwrap();
            let seen = backend.run(&plan("ranks 2"), Patience::Normal).unwrap();
            assert!(!seen.is_clean() && !format!("{seen:?}").contains("S3"), "{seen:?}");
            let output = backend.last_output();
            assert!(output[0].ends_with("zero") && !output[0].contains("one"), "{output:?}");
            assert!(output[1].contains("one token=REDACTED"), "{output:?}");
        }
    }
}

#[test]
fn a_failed_launch_has_its_last_output() {
    let mut backend = backend(Recipe::new(["sh", "-c", "echo no luck; exit 7"]));
    backend.launch(&launch(1)).unwrap_err();
    assert_eq!(backend.last_output(), ["no luck"]);
}

#[test]
fn a_failure_after_a_refusal_is_that_refusal() {
    let hangs = recipe(&[Act::Finish, prints("[1] unserved: a kernel", Act::HangAt(0))]);
    for mut recipe in [hangs, Recipe::new(["sh", "-c", "echo unserved: a kernel; exit 1"])] {
        recipe.refusal_prefix = Some("unserved:".into());
        let mut backend = backend(recipe);
        let result = backend.launch(&launch(2));
        let result = result.and_then(|()| backend.run(&plan("ranks 2"), Patience::Normal));
        assert!(
            matches!(&result, Err(BackendError::Refused(line)) if line == "unserved: a kernel"),
            "{result:?}"
        );
    }
}

#[test]
fn only_known_settings_keep_their_values() {
    let variables = "export TORCH_URL=https://h/x?access_token=S3 NCCL_EXTRA=token=S3 \
                     TORCH_ACCESSKEY=S3 TORCH_ANYTHING=S3 NCCL_PROTO=Simple NCCL_BUFFSIZE=4096;";
    let mut backend = under_launcher(&[], "{ranks}", variables, None);
    backend.launch(&launch(2)).unwrap();
    let environment = backend.environment();
    assert!(
        !format!("{:?}{:?}", environment.facts, environment.settings).contains("S3"),
        "{environment:?}"
    );
    for name in ["TORCH_URL", "NCCL_EXTRA", "TORCH_ACCESSKEY", "TORCH_ANYTHING"] {
        assert_eq!(environment.settings[name], SettingValue::Withheld);
    }
    assert_eq!(environment.setting("NCCL_PROTO"), Some("Simple"));
    assert_eq!(environment.setting("NCCL_BUFFSIZE"), Some("4096"));
}

#[test]
fn a_setting_that_has_a_value_is_not_offered_for_varying() {
    let mut recipe = recipe(&[]);
    recipe.settings = ["PATH", "CCL_OURS", "CCL_FREE"].map(|name| Setting::new(name, ["1"])).into();
    recipe.set_default("CCL_OURS", "0");
    assert_eq!(backend(recipe).capabilities().settings, [Setting::new("CCL_FREE", ["1"])]);
}

#[test]
fn ranks_of_any_backend_tell_of_the_emulator_and_of_preloaded_libraries() {
    let environment = |variables: &str| {
        let mut backend = under_launcher(&[], "{ranks}", &format!("export {variables};"), None);
        backend.launch(&launch(1)).unwrap();
        backend.environment()
    };
    let on_xpu = environment("P2PFUZZ_EMULATOR=gpus=2 FAKE_XPU=1 LD_PRELOAD=libm.so.6");
    assert!(on_xpu.is_emulated() && on_xpu.facts.emulator_options[..2] == ["--gpus", "2"]);
    assert_eq!(on_xpu.setting("LD_PRELOAD"), Some("libm.so.6"));
    assert!(!environment("P2PFUZZ_EMULATOR=gpus=2").is_emulated());
}
