use std::time::Duration;

use dshkit::{Config, DeepSeekHarness, Error};
use dshkit_testing::FakeRuntime;
use serde_json::json;

use crate::support::{Pending, assert_says, soon};

#[tokio::test]
async fn start_sends_the_configuration_and_leaves_out_a_blank_effort() {
    let fake = FakeRuntime::new().await.unwrap();
    for (effort, sent) in [
        (Some("max"), true),
        (Some("  "), false),
        (Some(""), false),
        (None, false),
    ] {
        let start = Pending::spawn(DeepSeekHarness::start(Config {
            provider: "p".into(),
            model: "m".into(),
            max_tokens: sent.then_some(7),
            reasoning_effort: effort.map(String::from),
            cwd: None,
            ..fake.config()
        }));
        let mut peer = soon(fake.accept()).await;
        let params = peer.handshake().await;
        let mut expected =
            json!({"cwd": std::env::current_dir().unwrap(), "provider": "p", "model": "m"});
        if sent {
            expected["reasoningEffort"] = json!("max");
            expected["maxTokens"] = json!(7);
        }
        assert_eq!(params, expected);
        assert_eq!(start.ok().await.dsh_home().to_str(), peer.env("DSH_HOME"));
    }
}

#[tokio::test]
async fn any_other_identity_is_refused_and_the_process_is_closed() {
    let fake = FakeRuntime::new().await.unwrap();
    for result in [
        json!({"serverInfo": {"name": "deepseek-harness-sdk-runtime-2", "version": "0.0.1"}}),
        json!({"serverInfo": {"version": "0.0.1"}}),
        json!({"serverInfo": 3}),
        json!({}),
        json!(null),
    ] {
        let start = Pending::spawn(DeepSeekHarness::start(fake.config()));
        let mut peer = soon(fake.accept()).await;
        let request = peer.expect("initialize").await;
        peer.respond(&request, result.clone()).await;
        soon(peer.finish()).await;
        let error = start.err().await;
        assert!(error.is_protocol(), "{result}: {error:?}");
    }
}

#[tokio::test]
async fn a_silent_runtime_times_out_naming_the_profile_and_is_gone() {
    let fake = FakeRuntime::new().await.unwrap();
    let mut config = fake.config();
    config.profile = "mine".into();
    config.initialize_timeout = Some(Duration::from_secs(2));
    config.timeouts.eof_grace = Duration::from_millis(10);
    let start = Pending::spawn(DeepSeekHarness::start(config));
    let mut peer = soon(fake.accept()).await;

    let error = start.err().await;
    assert_says(&error, "(selected dsh profile 'mine')");
    assert!(matches!(&error, Error::RequestTimeout { method, .. } if method == "initialize"));
    #[cfg(unix)]
    assert!(!crate::support::signal("0", peer.pid()));
    soon(peer.exited()).await;
}

#[tokio::test]
async fn the_request_timeout_does_not_bound_the_handshake() {
    let fake = FakeRuntime::new().await.unwrap();
    let start = Pending::spawn(DeepSeekHarness::start(Config {
        initialize_timeout: None,
        request_timeout: Some(Duration::from_millis(1)),
        ..fake.config()
    }));
    let mut peer = soon(fake.accept()).await;
    tokio::time::sleep(Duration::from_millis(100)).await;
    peer.handshake().await;
    start.ok().await;
}

#[tokio::test]
async fn a_runtime_that_dies_at_start_explains_itself() {
    let fake = FakeRuntime::new().await.unwrap();
    let start = Pending::spawn(DeepSeekHarness::start(fake.config()));
    let mut peer = soon(fake.accept()).await;
    peer.write_stderr("no such profile\n").await;
    peer.exit(3).await;
    let error = start.err().await;
    assert!(matches!(error, Error::TransportClosed(_)), "{error:?}");
    assert_says(&error, "exit code 3");
    assert_says(&error, "no such profile");
}

#[tokio::test]
async fn a_bridge_that_does_not_load_names_both_versions_and_the_way_out() {
    let fake = FakeRuntime::new().await.unwrap();
    let start = Pending::spawn(DeepSeekHarness::start(fake.config()));
    let mut peer = soon(fake.accept()).await;
    peer.write_stderr("duplicate loader entry id: sdk-jsonrpc-server\n")
        .await;
    peer.exit(1).await;
    let error = start.err().await;
    for text in ["0.0.0-fake", dshkit::runtime::VERSION, "Config::bridge"] {
        assert_says(&error, text);
    }
}
