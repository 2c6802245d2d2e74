use crate::support::*;

#[tokio::test]
async fn sessions_in_one_process_have_their_own_model_and_sampling() {
    let (test, harness) = start_echo().await;
    let tuned = harness
        .session()
        .model("deepseek-v4-pro")
        .reasoning_effort("off")
        .max_tokens(77)
        .temperature(0.25);
    let tuned = tuned.stop_sequences(["END"]).open().await.unwrap();
    let settings = || {
        let request = test.model().last_request();
        let stops = request.stop_sequences().join(",");
        format!(
            "{} {} {:?} {:?} {stops}",
            request.model(),
            request.reasoning_effort(),
            request.max_tokens(),
            request.temperature()
        )
    };

    tuned.send("a").await.unwrap();
    assert_eq!(settings(), "deepseek-v4-pro off Some(77) Some(0.25) END");
    tuned
        .send("b")
        .model("other")
        .max_tokens(5)
        .temperature(1.5)
        .stop_sequences(["X"])
        .await
        .unwrap();
    assert_eq!(settings(), "other off Some(5) Some(1.5) X");
    tuned.send("c").await.unwrap();
    assert_eq!(settings(), "deepseek-v4-pro off Some(77) Some(0.25) END");

    let plain = harness.start_session(None);
    plain
        .send("d")
        .temperature(0.5)
        .reasoning_effort("max")
        .max_tokens(9)
        .await
        .unwrap();
    assert_eq!(settings(), "deepseek-flash max Some(9) Some(0.5) ");
    plain.send("e").await.unwrap();
    assert_eq!(settings(), "deepseek-flash high Some(256000) None ");
}

#[tokio::test]
async fn bad_settings_are_refused_with_the_cause() {
    let (test, harness) = start_echo().await;
    for (builder, cause) in [
        (harness.session().reasoning_effort("extreme"), "extreme"),
        (harness.session().provider("nobody"), "nobody"),
        (harness.session().max_tokens(0), "max_tokens"),
        (harness.session().temperature(f64::NAN), "temperature"),
        (
            harness.session().cwd(test.workspace().join("missing")),
            "missing",
        ),
        (harness.session().deny_tools(["bsah"]), "bsah"),
        (harness.session().require_approval(["bsah"]), "bsah"),
        (harness.session().must_exist(), "needs an id"),
    ] {
        let error = builder.open().await.unwrap_err();
        assert!(
            matches!(&error, Error::Config(why) if why.contains(cause)),
            "{error:?}"
        );
    }
    assert!(test.model().requests().is_empty());
}

#[tokio::test]
async fn instructions_are_added_or_replace_and_stay_text() {
    let (test, harness) = start_echo().await;
    let odd = "Say {{model}} and !!js process.exit(1) \"é\"\n- x";
    let session = harness.session().instructions(odd).open().await.unwrap();
    session.send("a").await.unwrap();
    let system = test.model().last_request().system().to_owned();
    assert!(
        system.ends_with(odd) && system.contains("coding agent"),
        "{system}"
    );

    session
        .set_instructions(Some(Instructions::Replace("Only {{this}}.".into())))
        .await
        .unwrap();
    session.send("b").await.unwrap();
    let request = test.model().last_request();
    assert_eq!(request.system(), "Only {{this}}.");
    assert!(!request.roles().contains(&"system"));

    harness
        .session()
        .instructions("two")
        .system_prompt("one")
        .open()
        .await
        .unwrap()
        .send("c")
        .await
        .unwrap();
    assert_eq!(test.model().last_request().system(), "one\n\ntwo");
}

#[tokio::test]
async fn the_folder_and_the_permission_mode_belong_to_the_session() {
    let write = || call("write", json!({"file_path": "out.txt", "content": "x"}));
    let script = Script::sequence([write(), say("tried"), write(), say("tried")]);
    let (test, harness) = start(script).await;
    let folder = test.workspace().join("a \"b\" {{c}}");
    std::fs::create_dir(&folder).unwrap();

    let session = harness
        .session()
        .cwd(&folder)
        .permission(PermissionMode::ReadOnly)
        .open()
        .await
        .unwrap();
    assert!(session.send("write 1").await.unwrap().tool_results[0].is_error);
    assert!(!folder.join("out.txt").exists());
    session
        .set_permission(PermissionMode::WorkspaceWrite)
        .await
        .unwrap();
    assert!(!session.send("write 2").await.unwrap().tool_results[0].is_error);
    assert!(folder.join("out.txt").exists() && !test.workspace().join("out.txt").exists());
}

#[tokio::test]
async fn the_minimal_profile_streams_cancels_obeys_and_says_what_it_lacks() {
    let gate = Gate::new();
    let script = Script::new()
        .on("hold", [say("first").then_wait(&gate)])
        .on(
            "use",
            [
                call("mine", json!({})),
                call("bash", json!({"command": "touch made"})),
                say("used"),
            ],
        );
    let test = TestRuntime::new(script).await.unwrap();
    let harness = DeepSeekHarness::start(Config {
        profile: "sdk-minimal".into(),
        ..test.config()
    })
    .await
    .unwrap();
    let session = harness
        .session()
        .tool(constant_tool("mine", "42"))
        .permission(PermissionMode::ReadOnly);
    let session = session.instructions("Added.").open().await.unwrap();

    let mut turn = session.send("hold");
    while !matches!(turn.next().await.unwrap().unwrap(), Event::Text { .. }) {}
    turn.cancel();
    assert!(matches!(turn.await, Err(Error::Cancelled)));
    assert_eq!(
        session.send("use").await.unwrap().tool_results[0].text(),
        "42"
    );
    assert!(!test.workspace().join("made").exists());
    assert!(test.model().last_request().system().ends_with("Added."));

    let error = harness
        .session()
        .on_question(async |_| "yes")
        .open()
        .await
        .unwrap_err();
    assert!(
        matches!(&error, Error::Unsupported(why) if why.contains("cannot ask questions")),
        "{error:?}"
    );
}
