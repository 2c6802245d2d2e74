//! A host that cannot confine commands.

use dshkit::DeepSeekHarness;

use crate::support::*;

#[tokio::test]
async fn without_a_sandbox_commands_are_refused_with_the_cause_and_the_options() {
    let test = shell_model().await;
    let broken = write_script(test.home().join("bin/bwrap"), "exit 1");
    let path = format!("{}:/usr/bin:/bin", broken.parent().unwrap().display());
    let harness = DeepSeekHarness::start(with_env(test.config(), "PATH", path))
        .await
        .unwrap();

    let result = harness
        .start_session(None)
        .run("touch ran".into(), None)
        .await
        .unwrap();
    let refusal = result
        .events
        .iter()
        .find(|event| event["type"] == "tool/result");
    let refusal = refusal.unwrap().to_string();
    for part in [
        "no sandbox backend",
        "Install bubblewrap",
        "danger-full-access",
    ] {
        assert!(refusal.contains(part), "{refusal}");
    }
    assert!(!test.workspace().join("ran").exists());
    harness.close().await.unwrap();
}

#[tokio::test]
async fn by_default_commands_write_in_the_workspace_alone() {
    if !is_host() {
        return passes(host().env_remove("DSH_PERMISSION_MODE")).await;
    }
    let test = shell_model().await;
    let outside = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut config = dshkit::Config {
        runtime_cwd: Some(outside.path().into()),
        ..test.config()
    };
    config.env.as_mut().unwrap().remove("DSH_PERMISSION_MODE");
    ask(
        config,
        &format!("touch inside {:?}/outside", outside.path()),
    )
    .await;
    assert!(test.workspace().join("inside").exists());
    assert!(!outside.path().join("outside").exists());
}
