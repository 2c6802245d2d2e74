use crate::support::*;

/// The root reaches `inner` by `route`, and each agent on the way then reports back.
async fn through(route: &str, inner: Vec<Response>) -> (TestRuntime, DeepSeekHarness) {
    let finish = || say("done").after_reports(1);
    let root = match route {
        "nested" => vec![delegate("subagent", "middle task"), finish()],
        "workflow" => {
            let meta = json!({"name": "flow", "description": "One agent"});
            vec![
                call(
                    "workflow",
                    json!({"meta": meta, "script": "return await agent('inner task')"}),
                ),
                say("done"),
            ]
        }
        tool => vec![delegate(tool, "inner task"), finish()],
    };
    let script = Script::new()
        .on("inner task", inner.into_iter().chain([say("inner done")]))
        .on(
            "middle task",
            [delegate("subagent", "inner task"), finish()],
        )
        .on("root task", root);
    let test = TestRuntime::new(script).await.unwrap();
    let deeper = test.home().join("deeper.yml");
    std::fs::write(
        &deeper,
        "- {id: tool-subagent, config: {provider: spawn, toolName: subagent, maxDepth: 3}}",
    )
    .unwrap();
    let harness = DeepSeekHarness::start(Config {
        patches: vec![deeper],
        ..test.config()
    })
    .await
    .unwrap();
    (test, harness)
}

async fn inherits_everything(route: &str) {
    let write = |name: &str| call("write", json!({"file_path": name, "content": "x"}));
    let inner = vec![
        bash("touch denied"),
        write("unapproved"),
        call("glob", json!({"pattern": "*"})),
        call("mine", json!({})),
    ];
    let (test, harness) = through(route, inner).await;
    let (asked, log) = Log::pair();
    let session = harness
        .session()
        .permission(PermissionMode::FullAccess)
        .deny_tools(["bash"])
        .tool(Tool::with_context(
            "mine",
            "Mine",
            async |_: Nothing, context| context.subagent_id.map(|_| "from the host").ok_or("root"),
        ))
        .require_approval(["write"])
        .on_approval(async move |request| {
            log.push(request.call.subagent_id.is_some());
            false
        })
        .before_tool(async |call| {
            if call.name == "glob" {
                Decision::Deny("hooked".into())
            } else {
                Decision::Allow
            }
        })
        .after_tool(async |call, output| {
            if call.name == "mine" {
                ToolOutput::text(output.to_text() + "!")
            } else {
                output
            }
        });
    assert_eq!(
        session
            .open()
            .await
            .unwrap()
            .send("root task")
            .await
            .unwrap()
            .text,
        "done"
    );

    let requests = test.model().requests();
    let last = requests
        .iter()
        .rfind(|request| request.prompt().contains("inner task"))
        .unwrap();
    let results: Vec<_> = last
        .all_tool_results()
        .into_iter()
        .rev()
        .take(4)
        .map(|result| result.text)
        .collect();
    assert_eq!(
        results[..3],
        [
            "from the host!",
            "Error: hooked",
            "Error: the user denied this call"
        ]
    );
    assert!(!last.tool_names().contains(&"bash"));
    assert_eq!(asked.take(), [true]);
    assert_eq!(std::fs::read_dir(test.workspace()).unwrap().count(), 0);
}

#[tokio::test]
async fn a_subagent_inherits() {
    inherits_everything("subagent").await;
}

#[tokio::test]
async fn a_forked_subagent_inherits() {
    inherits_everything("subagent_fork").await;
}

#[tokio::test]
async fn a_subagents_subagent_inherits() {
    inherits_everything("nested").await;
}

#[tokio::test]
async fn a_workflows_agent_inherits() {
    inherits_everything("workflow").await;
}

#[tokio::test]
async fn a_subagent_keeps_to_the_allow_list_the_permission_mode_and_the_turns_model() {
    let (test, harness) = through(
        "subagent",
        vec![call("write", json!({"file_path": "made", "content": "x"}))],
    )
    .await;
    let session = harness
        .session()
        .allow_tools(["subagent", "write"])
        .permission(PermissionMode::ReadOnly);
    session
        .open()
        .await
        .unwrap()
        .send("root task")
        .model("deepseek-v4-pro")
        .await
        .unwrap();
    let requests = test.model().requests();
    let inner = requests
        .iter()
        .rfind(|request| request.prompt().contains("inner task"))
        .unwrap();
    assert_eq!(
        (inner.tool_names(), inner.model()),
        (vec!["subagent", "write"], "deepseek-v4-pro")
    );
    assert!(inner.tool_results()[0].is_error && !test.workspace().join("made").exists());
}

#[tokio::test]
async fn a_workflows_script_has_no_tools_of_its_own() {
    let script = "let modules = 'none'; try { await import('node:fs'); modules = 'some' } catch {} \
        return [typeof tools, typeof require, typeof process, modules].join()";
    let workflow = call(
        "workflow",
        json!({"meta": {"name": "flow", "description": "Look around"}, "script": script}),
    );
    let (_test, harness) = start(Script::sequence([workflow, say("done")])).await;
    let reply = harness
        .session()
        .deny_tools(["bash"])
        .open()
        .await
        .unwrap()
        .send("go")
        .await
        .unwrap();
    let result = reply.tool_results[0].text();
    assert!(
        result.contains("undefined,undefined,undefined,none"),
        "{result}"
    );
}
