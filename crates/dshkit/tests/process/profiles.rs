//! Profiles, patches and the settings in a home.

use dshkit::{Config, DeepSeekHarness, Error};
use dshkit_testing::{Ending, Response, Script, TestRuntime};
use serde_json::json;

use crate::support::*;

/// Takes a turn in the session `id`, and returns the prompts that the model then saw.
async fn continue_session(test: &TestRuntime, config: Config, id: &str) -> usize {
    let harness = DeepSeekHarness::start(config).await.unwrap();
    let session = harness.start_session(Some(id.into()));
    assert_eq!(
        soon(session.send("hi").into_future()).await.unwrap().text,
        "ok"
    );
    harness.close().await.unwrap();
    test.model().last_request().prompts().len()
}

#[tokio::test]
async fn sdk_and_sdk_minimal_share_a_home_with_each_other_and_with_stock_clients() {
    let (full, minimal) = ("sdk", "sdk-minimal");
    for steps in [
        [
            (minimal, true),
            (full, false),
            (full, true),
            (minimal, true),
        ],
        [
            (minimal, false),
            (full, true),
            (minimal, true),
            (full, true),
        ],
    ] {
        let test = agreeable().await;
        for (earlier, (profile, bridge)) in steps.into_iter().enumerate() {
            let config = Config {
                bridge,
                ..with_profile(test.config(), profile)
            };
            assert_eq!(continue_session(&test, config, "shared").await, earlier + 1);
        }
    }
}

#[tokio::test]
async fn a_home_keeps_its_own_choice_of_session_folder() {
    let test = agreeable().await;
    let root = test.workspace().join("logs");
    let patch = json!([{"id": "sessions", "config": {"root": root, "compression": "none"}}]);
    write(test.home().join("cordis.patch.yml"), patch.to_string());
    ask(with_profile(test.config(), "sdk-minimal"), "hi").await;
    assert!(
        files_under(&root)
            .iter()
            .any(|file| file.extension() == Some("jsonl".as_ref()))
    );
}

#[tokio::test]
async fn a_custom_profile_works_with_the_bridge() {
    let test = agreeable().await;
    let bundles = ["@deepseek-ai/dsh-base", "@deepseek-ai/dsh-sdk-app"];
    let manifest = json!({"name": "mine", "dsh": {"profile": {"bundles": bundles}}});
    let folder = test.home().join("profiles/mine");
    write(folder.join("package.json"), manifest.to_string());
    write(
        folder.join("cordis.patch.yml"),
        "- { id: tool-web, disabled: true }",
    );

    let harness = DeepSeekHarness::start(with_profile(test.config(), "mine"))
        .await
        .unwrap();
    assert!(harness.has_bridge().await.unwrap());
    assert_eq!(
        harness.start_session(None).send("hi").await.unwrap().text,
        "ok"
    );
    let request = test.model().last_request();
    assert!(request.tool_names().contains(&"read") && !request.tool_names().contains(&"web_fetch"));
    harness.close().await.unwrap();
}

#[tokio::test]
async fn a_stock_server_under_another_id_gives_way_to_the_bridge_with_its_settings() {
    let script = Script::always(Response::text("cut").ending(Ending::MaxTokens));
    let test = TestRuntime::new(script).await.unwrap();
    let server = "@deepseek-ai/dsh-sdk-jsonrpc-server";
    let patch = json!([
        {"id": "sdk-jsonrpc-server", "disabled": false},
        {"insert": [{"id": "second", "name": server, "config": {"maxTokensAsSuccess": false}}]},
    ]);
    let harness = DeepSeekHarness::start(patched(&test, patch)).await.unwrap();
    assert!(harness.has_bridge().await.unwrap());
    let result = harness
        .start_session(None)
        .run("hi".into(), None)
        .await
        .unwrap();
    let ends = result
        .events
        .iter()
        .filter(|event| event["type"] == "turn/end");
    assert_eq!(ends.count(), 1);
    harness.close().await.unwrap();
}

#[tokio::test]
async fn a_second_reader_of_stdin_stops_the_start() {
    let test = agreeable().await;
    let rival = r#"export function apply() { process.stdin.on("data", () => {}); }"#;
    let error = start_error(with_plugin(&test, rival)).await;
    assert!(error.to_string().contains("reads stdin too"), "{error}");
    assert!(!matches!(error, Error::RequestTimeout { .. }));
}

#[tokio::test]
async fn the_persona_variable_stays_text_on_both_profiles() {
    let test = agreeable().await;
    let persona = "You are {{model}} !!js \"Ada\".";
    for profile in ["sdk", "sdk-minimal"] {
        ask(
            with_env(
                with_profile(test.config(), profile),
                "DSH_SYSTEM_PROMPT",
                persona,
            ),
            "hi",
        )
        .await;
        let request = test.model().last_request();
        assert!(request.system().contains(persona), "{}", request.system());
        assert!(!request.system().contains("You are a coding agent"));
    }
}

#[tokio::test]
async fn a_key_stored_in_the_home_is_used() {
    if !is_host() {
        return passes(host().env_remove("DEEPSEEK_API_KEY")).await;
    }
    let test = agreeable().await;
    let mut stored = tempfile::NamedTempFile::new_in(test.home()).unwrap();
    std::io::Write::write_all(
        &mut stored,
        b"version: 1\nrefs:\n  DEEPSEEK_API_KEY: stored-key\n",
    )
    .unwrap();
    stored
        .persist(test.home().join(".credentials.yaml"))
        .unwrap();
    assert_eq!(
        ask(
            Config {
                api_key: None,
                ..test.config()
            },
            "hi"
        )
        .await,
        "ok"
    );
    assert_eq!(
        test.model().last_request().header("x-api-key"),
        Some("stored-key")
    );
}
