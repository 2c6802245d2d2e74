use dshkit::{ClientTimeouts, ContentBlock, Error, HarnessClient, NotificationSubscription};
use dshkit_testing::FakeRuntime;
use serde_json::json;
use tokio::join;

use crate::support::{assert_says, client, soon};

#[tokio::test]
async fn responses_find_their_requests_in_any_order() {
    let (client, mut peer, _fake) = client(ClientTimeouts::default()).await;
    let runtime = async {
        let (first, second) = (peer.expect("first").await, peer.expect("second").await);
        assert_eq!(
            (&first["jsonrpc"], &first["params"]),
            (&json!("2.0"), &json!({"a": 1}))
        );
        peer.respond(&json!({"id": 999}), json!("nobody asked"))
            .await;
        peer.reject(
            &second,
            json!({"code": -32000, "message": "no", "data": {"why": 1}}),
        )
        .await;
        peer.respond(&first, json!([1])).await;
        peer.respond(&first, json!("said twice")).await;
        let third = peer.expect("third").await;
        peer.reject(&third, json!({"message": "no code"})).await;
    };
    let calls = async {
        let (first, second) = join!(
            client.request("first", Some(json!({"a": 1}))),
            client.request("second", None)
        );
        (first, second, client.request("third", None).await)
    };
    let ((first, second, third), ()) = soon(async { join!(calls, runtime) }).await;
    assert_eq!(first.unwrap(), json!([1]));
    let Err(Error::JsonRpc {
        code,
        message,
        data,
    }) = second
    else {
        panic!("{second:?}")
    };
    assert_eq!(
        (code, &*message, data),
        (Some(-32000), "no", Some(json!({"why": 1})))
    );
    assert!(
        matches!(
            third,
            Err(Error::JsonRpc {
                code: None,
                data: None,
                ..
            })
        ),
        "{third:?}"
    );
}

#[tokio::test]
async fn the_typed_calls_send_stock_frames() {
    let (client, mut peer, _fake) = client(ClientTimeouts::default()).await;
    let runtime = async {
        let params = peer.handshake().await;
        assert_eq!(
            params,
            json!({"cwd": "/w", "provider": "p", "model": "m", "reasoningEffort": "low", "maxTokens": 9})
        );
        let blocks = json!([{"type": "text", "text": "hi"}]);
        for (method, params, result) in [
            (
                "session/resume",
                json!({"sessionId": "s"}),
                json!({"sessionId": "s"}),
            ),
            (
                "session/prompt",
                json!({"sessionId": "s", "contentBlocks": blocks}),
                json!({"messageId": "m1"}),
            ),
            (
                "session/working-directory/get",
                json!({"sessionId": "s"}),
                json!({"cwd": "/w"}),
            ),
            (
                "session/working-directory/set",
                json!({"sessionId": "s", "path": "sub"}),
                json!({"cwd": "/w/sub"}),
            ),
            (
                "session/prompt",
                json!({"sessionId": "s", "contentBlocks": blocks}),
                json!({}),
            ),
        ] {
            let request = peer.next_frame().await.unwrap();
            assert_eq!(
                (&request["method"], &request["params"]),
                (&json!(method), &params)
            );
            peer.respond(&request, result).await;
        }
    };
    let calls = async {
        let info = client
            .initialize("/w", "p", "m", Some("low"), Some(9))
            .await
            .unwrap();
        assert_eq!(info.server_info.version.as_deref(), Some("0.0.1"));
        client.resume_session("s").await.unwrap();
        let prompt = || client.session_prompt("s", vec![ContentBlock::text("hi")]);
        assert_eq!(prompt().await.unwrap(), "m1");
        assert_eq!(client.get_working_directory("s").await.unwrap(), "/w");
        assert_eq!(
            client.set_working_directory("s", "sub").await.unwrap(),
            "/w/sub"
        );
        assert!(prompt().await.unwrap_err().is_protocol());
    };
    soon(async { join!(calls, runtime) }).await;
}

#[tokio::test]
async fn a_request_from_the_runtime_is_answered_method_not_found() {
    let (_client, mut peer, _fake) = client(ClientTimeouts::default()).await;
    for id in [json!("req_1"), json!(1)] {
        let request =
            json!({"jsonrpc": "2.0", "id": id, "method": "approval/request", "params": {}});
        peer.write(format!("{request}\n")).await;
        let response = soon(peer.next_frame()).await.unwrap();
        assert_eq!(
            (&response["id"], &response["error"]["code"]),
            (&id, &json!(-32601))
        );
    }
}

async fn next_status(subscription: &mut NotificationSubscription) -> dshkit::Result<String> {
    let status = soon(subscription.recv()).await?.session_status().unwrap()?;
    Ok(format!("{} {}", status.session_id, status.status))
}

#[tokio::test]
async fn a_subscription_follows_its_tree_until_the_runtime_ends() {
    let (client, mut peer, _fake) = client(ClientTimeouts::default()).await;
    let mut tree = client.subscribe_session_tree("root");
    for (parent, child) in [
        ("root", "child"),
        ("other", "stranger"),
        ("child", "grandchild"),
    ] {
        peer.notify(
            "subagent.started",
            json!({"parentSessionId": parent, "childSessionId": child}),
        )
        .await;
    }
    for session in ["stranger", "grandchild", "other", "root"] {
        peer.status(session, "idle").await;
    }
    peer.exit(9).await;

    for expected in ["child", "grandchild"] {
        let notification = soon(tree.recv()).await.unwrap();
        assert!(notification.session_event().is_none());
        assert_eq!(
            notification
                .subagent_started()
                .unwrap()
                .unwrap()
                .child_session_id,
            expected
        );
    }
    assert_eq!(next_status(&mut tree).await.unwrap(), "grandchild idle");
    assert_eq!(next_status(&mut tree).await.unwrap(), "root idle");
    assert_says(&next_status(&mut tree).await.unwrap_err(), "exit code 9");
    let mut late = client.subscribe_session_tree("root");
    assert!(matches!(
        soon(late.recv()).await,
        Err(Error::TransportClosed(_))
    ));
}

#[tokio::test]
async fn a_capacity_fails_only_the_subscription_that_lags() {
    let fake = FakeRuntime::new().await.unwrap();
    let client = HarnessClient::spawn_with_broadcast_capacity(
        fake.launch_spec(),
        ClientTimeouts::default(),
        3,
    )
    .unwrap();
    let mut peer = soon(fake.accept()).await;
    let (mut lagging, mut keeping_up) = (
        client.subscribe_session_tree("s"),
        client.subscribe_session_tree("s"),
    );
    for index in 0..10 {
        peer.status("s", &index.to_string()).await;
        assert_eq!(
            next_status(&mut keeping_up).await.unwrap(),
            format!("s {index}")
        );
    }
    for index in 0..3 {
        assert_eq!(
            next_status(&mut lagging).await.unwrap(),
            format!("s {index}")
        );
    }
    assert!(next_status(&mut lagging).await.unwrap_err().is_protocol());
}
