//! Programs written for the crate `deepseek-harness-sdk` compile and run with only its name changed.
#![allow(unused_mut, reason = "that crate needs `mut` where this one does not")]

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use dshkit::{
    ClientTimeouts, Config, ContentBlock, DeepSeekHarness, Error, HarnessClient, Input, LaunchSpec,
    Notification, NotificationSubscription, RunResult, Session,
};
use dshkit_testing::{Script, TestRuntime};
use serde_json::{Map, Value};

const LIMIT: Duration = Duration::from_secs(120);

#[tokio::test]
async fn the_high_level_api() -> Result<(), Box<dyn std::error::Error>> {
    let test = TestRuntime::new(Script::always("ok")).await?;
    let mut harness = DeepSeekHarness::start(Config {
        provider: String::from("deepseek-official"),
        model: String::from("deepseek-flash"),
        profile: String::from("sdk"),
        reasoning_effort: None::<String>,
        max_tokens: Some(100_u32),
        runtime_cwd: None::<PathBuf>,
        patches: Vec::<PathBuf>::new(),
        initialize_timeout: Some(LIMIT),
        request_timeout: Some(LIMIT),
        timeouts: ClientTimeouts::default(),
        ..test.config()
    })
    .await?;
    let home: &Path = harness.dsh_home();
    assert_eq!(home, test.config().resolve_dsh_home(&HashMap::new()));

    let session: Session = harness.start_session(Some("kept".to_string()));
    let callback: &(dyn Fn(&Notification) + Send + Sync) = &|notification| {
        let (method, payload): (&String, &Map<String, Value>) =
            (&notification.method, &notification.payload);
        assert!(!method.is_empty() && !payload.is_empty());
    };
    let result: RunResult = session
        .run(Input::Text("Reply with exactly: ok".into()), Some(callback))
        .await?;
    let RunResult {
        session_id,
        final_response,
        finish_reason,
        events,
        notifications,
    } = result;
    let _: (&Vec<Value>, &Vec<Notification>) = (&events, &notifications);
    assert_eq!((session_id, final_response), ("kept".into(), "ok".into()));
    assert_eq!(finish_reason, Some("completed".to_string()));

    std::fs::create_dir(test.workspace().join("sub"))?;
    let moved: String = session.set_working_directory("sub").await?;
    assert_eq!(Path::new(&moved), test.workspace().join("sub"));
    assert_eq!(session.get_working_directory().await?, moved);
    harness.close().await?;

    let mut harness = test.start().await?;
    let session: Session = harness.resume_session("kept").await?;
    session
        .run(
            Input::Blocks(vec![ContentBlock::Text {
                text: "More".into(),
            }]),
            None,
        )
        .await?;
    assert_eq!(
        test.model().last_request().prompts(),
        ["Reply with exactly: ok", "More"]
    );
    Ok(harness.close().await?)
}

#[tokio::test]
async fn the_low_level_api() -> Result<(), Box<dyn std::error::Error>> {
    let test = TestRuntime::new(Script::always("ok")).await?;
    let envs: HashMap<String, String> = test.env();
    let spec = LaunchSpec {
        program: PathBuf::from(&envs["DSH_RUNTIME_BIN"]),
        args: vec![OsString::from("--profile"), OsString::from("sdk")],
        envs,
        cwd: Some(test.workspace().to_path_buf()),
    };
    let timeouts = ClientTimeouts {
        initialize_timeout: Some(LIMIT),
        request_timeout: Some(LIMIT),
        shutdown_timeout: LIMIT,
        eof_grace: LIMIT,
        term_grace: LIMIT,
    };
    let mut client = HarnessClient::spawn(spec, timeouts)?;
    let cwd = test.workspace().to_str().unwrap();
    let info = client
        .initialize(cwd, "deepseek-official", "deepseek-flash", None, None)
        .await?;
    assert_eq!(
        info.server_info.name.as_deref(),
        Some("deepseek-harness-sdk-runtime")
    );
    let mut tree: NotificationSubscription = client.subscribe_session_tree("s");
    let _: String = client
        .session_prompt("s", vec![ContentBlock::Text { text: "Hi".into() }])
        .await?;
    while tree
        .recv()
        .await?
        .session_status()
        .transpose()?
        .is_none_or(|s| s.status != "idle")
    {}
    assert_eq!(test.model().last_request().prompt(), "Hi");
    assert_eq!(client.get_working_directory("s").await?, cwd);

    match client.request("no/such/method", None).await.unwrap_err() {
        Error::JsonRpc {
            code,
            message: _,
            data: _,
        } => assert_eq!(code, Some(-32603_i64)),
        Error::RuntimeNotFound(text) | Error::Config(text) | Error::TransportClosed(text) => {
            panic!("{text}")
        }
        Error::RequestTimeout {
            method, profile, ..
        } => panic!("{method} {profile:?}"),
        Error::SdkProtocol { message } => panic!("{message}"),
        other @ (Error::Io(_) | Error::Json(_)) => panic!("{other}"),
        other => panic!("{other:?}"),
    }
    Ok(client.close().await?)
}

const _: fn() = || {
    fn shareable<T: Clone + Send + Sync + 'static>() {}
    shareable::<DeepSeekHarness>();
    shareable::<Session>();
};
