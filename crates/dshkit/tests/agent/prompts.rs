use crate::support::*;

#[tokio::test]
async fn images_and_files_arrive_from_bytes_and_from_paths() {
    let (test, harness) = start_echo().await;
    let (picture, notes) = (
        test.workspace().join("misnamed.txt"),
        test.workspace().join("my notes.csv"),
    );
    std::fs::write(&picture, PNG).unwrap();
    std::fs::write(&notes, "a,b").unwrap();
    let input = Input::from("look")
        .with(ContentBlock::image(PNG, "image/png"))
        .with(ContentBlock::from_path(&picture).await.unwrap())
        .with(ContentBlock::from_path(&notes).await.unwrap());
    let session = harness.start_session(None);
    session.send(input).await.unwrap();

    let request = test.model().last_request();
    assert_eq!(request.images().len(), 2);
    assert!(request.contains("my notes.csv"));
    let stored = session.history().await.unwrap().remove(0);
    assert!(
        matches!(stored.content(), [_, ContentBlock::Image { .. }, _, ContentBlock::File { attachment }] if attachment.bytes == 3)
    );

    let again = harness
        .session()
        .history(vec![stored, Message::assistant("seen")])
        .open()
        .await
        .unwrap();
    again.send("and now").await.unwrap();
    assert_eq!(test.model().last_request().images().len(), 2);
}

#[tokio::test]
async fn bad_prompts_are_refused_before_sending_and_the_session_stays_usable() {
    let (test, harness) = start_echo().await;
    let session = harness.start_session(None);
    let with = |block| Input::from("x").with(block);
    let missing = json!({"type": "image", "attachment": {"attachmentId": format!("sha256:{}", "0".repeat(64)),
        "mediaType": "image/png", "bytes": 1, "width": 1, "height": 1}});
    for (turn, cause) in [
        (session.send(""), "empty"),
        (
            session.send(with(ContentBlock::Unknown(json!({"type": "file"})))),
            "block 1",
        ),
        (
            session.send(with(ContentBlock::Reasoning { text: "x".into() })),
            "block 1",
        ),
        (
            session.send(with(ContentBlock::image(*b"not a picture", "image/png"))),
            "image was refused",
        ),
        (
            session.send(with(serde_json::from_value(missing).unwrap())),
            "image was refused",
        ),
        (
            session
                .send(with(ContentBlock::image(PNG, "image/png")))
                .model("deepseek-v4-pro"),
            "takes no images",
        ),
        (
            session
                .send(with(ContentBlock::image(PNG, "image/png")))
                .model("deepseek-v4-flash"),
            "takes no images",
        ),
    ] {
        let error = turn.await.unwrap_err();
        assert!(
            matches!(&error, Error::InvalidInput(why) if why.contains(cause)),
            "{error:?}"
        );
    }
    let too_large = session
        .send("x".repeat(Limits::default().max_prompt_bytes + 1))
        .await
        .unwrap_err();
    assert!(
        too_large.to_string().contains("max_prompt_bytes"),
        "{too_large}"
    );

    assert!(test.model().requests().is_empty());
    assert_eq!(session.send("fine").await.unwrap().text, "re: fine");
    assert_eq!(test.model().last_request().prompts(), ["fine"]);
}

#[tokio::test]
async fn model_info_tells_what_a_model_takes() {
    let (_test, harness) = start_echo().await;
    let info = harness
        .model_info("deepseek-official", "deepseek-flash")
        .await
        .unwrap();
    assert!(info.accepts_images && info.context_window.is_some());
    assert_eq!(info.reasoning_efforts, ["off", "low", "high", "max"]);
}
