use crate::support::*;

#[tokio::test]
#[ignore = "calls the real DeepSeek API: set DEEPSEEK_API_KEY and pass --ignored"]
async fn the_real_model_calls_a_tool_and_gives_a_typed_answer() {
    assert!(
        std::env::var_os("DEEPSEEK_API_KEY").is_some(),
        "set DEEPSEEK_API_KEY"
    );
    runtime::install().await.unwrap();
    let scratch = tempfile::tempdir().unwrap();
    let config = Config {
        dsh_home: Some(scratch.path().join("home")),
        cwd: Some(scratch.path().into()),
        ..Config::default()
    };
    let harness = DeepSeekHarness::start(config).await.unwrap();
    let session = harness
        .session()
        .no_builtin_tools()
        .tool(constant_tool("locker_number", "4817"));
    let session = session.open().await.unwrap();
    assert_eq!(
        session
            .send("Look up the locker number.")
            .output::<u32>()
            .await
            .unwrap(),
        4817
    );
    harness.close().await.unwrap();
}
