use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

#[tokio::test]
async fn grants_open_what_they_name_and_are_not_kept() {
    let rig = Rig::new().await;
    let (docs, out) = (
        put(rig.root.join("docs/a"), "granted"),
        put(rig.root.join("out/a"), ""),
    );
    let single = put(rig.root.join("single/a"), "one\r\ntwo\r\n");
    let alias = rig.root.join("alias");
    symlink("docs", &alias).unwrap();
    let script = put(rig.test.workspace().join("run.sh"), "echo one");
    fs::set_permissions(&script, PermissionsExt::from_mode(0o755)).unwrap();
    let harness = DeepSeekHarness::start(rig.config(&[("HOST_TOKEN", "passed")]))
        .await
        .unwrap();
    let session = (harness.session().id("s").read([&alias]))
        .write([out.parent().unwrap(), &single])
        .env("API_KEY", "given")
        .env("LD_ANYTHING", "too")
        .pass_env("HOST_TOKEN")
        .network(true);
    let session = session.open().await.unwrap();
    let greet = greeter("greeting");
    let edit = |path: &Path| {
        (
            "edit",
            json!({"file_path": path, "old_string": "one", "new_string": "1"}),
        )
    };
    rig.expect(
        &session,
        &[
            (write("/tmp/new/x.sh", "echo private"), "x.sh"),
            (sh("sh /tmp/new/x.sh | tee ~/kept"), "private"),
            (read(alias.join("a")), "granted"),
            (sh(format!("cat {alias:?}/a; touch {docs:?}")), "--write"),
            (write(docs.with_file_name("b"), "x"), "--write"),
            (write(out.with_file_name("b"), "written"), "Created"),
            (
                sh(format!(
                    "cat {out:?} {:?} > {out:?}.copy; cat {out:?}.copy",
                    out.with_file_name("b")
                )),
                "written",
            ),
            (read(&single), "one"),
            (edit(&single), "updated"),
            (read(&script), "one"),
            (edit(&script), "updated"),
            (
                sh("./run.sh; echo $API_KEY $HOST_TOKEN $LD_ANYTHING"),
                "1\ngiven passed too",
            ),
            (sh(&greet), "greeting"),
        ],
    )
    .await;
    assert_eq!(fs::read_to_string(&single).unwrap(), "1\r\ntwo\r\n");
    assert!(!format!("{:?}", session.settings()).contains("given"));
    session.close().await.unwrap();

    let session = harness
        .session()
        .id("s")
        .permission(PermissionMode::ReadOnly)
        .open()
        .await
        .unwrap();
    rig.expect(
        &session,
        &[
            (
                sh("cat ~/kept /tmp/new/x.sh > /tmp/both; cat /tmp/both"),
                "private\necho private",
            ),
            (read(&docs), "not found"),
            (sh("echo [$API_KEY$HOST_TOKEN]"), "[]"),
            (sh(&greet), "refused"),
            (sh("touch new"), "Read-only"),
            (write("new", "x"), "--permission workspace-write"),
        ],
    )
    .await;

    symlink(&docs, rig.test.workspace().join("link")).unwrap();
    let none = Settings::default;
    for (settings, cause) in [
        (none().read([rig.root.join("missing")]), "missing"),
        (
            none().read([rig.test.workspace().join("link")]),
            "which the agent can change",
        ),
        (
            none().write([rig.test.home()]),
            "out of every session's reach",
        ),
        (none().read(["/proc"]), "processes"),
        (none().pass_env("NOT_SET_ANYWHERE"), "no such variable"),
        (none().env("A=B", ""), "its name"),
        (none().cwd("/usr/share"), "every session reads"),
        (none().cwd(rig.test.home()), "out of every session's reach"),
    ] {
        let error = harness
            .session()
            .settings(settings)
            .open()
            .await
            .unwrap_err();
        assert!(
            matches!(&error, Error::Config(message) if message.contains(cause)),
            "{error}"
        );
    }

    // The folder of many a service, and nobody's choice.
    let session = harness.session().cwd("/").open().await.unwrap();
    rig.expect(
        &session,
        &[
            (read(&docs), "not found"),
            (sh(format!("pwd; cat {docs:?}")), "No such file"),
        ],
    )
    .await;
    harness.close().await.unwrap();
}

#[tokio::test]
async fn an_approved_escalation_lets_that_one_call_out() {
    let rig = Rig::new().await;
    let outside = put(rig.root.join("outside/a"), "seen");
    let harness = rig.test.start().await.unwrap();
    let approve =
        async |request: ApprovalRequest| match request.call.arguments["justification"] == "yes" {
            true => Decision::Allow,
            false => Decision::Deny("no".into()),
        };
    let session = harness
        .session()
        .env("OWN", "too")
        .on_approval(approve)
        .open()
        .await
        .unwrap();
    let escalated = |(tool, mut arguments): Call, answer: &str| {
        arguments["sandbox_permissions"] = "danger-full-access".into();
        arguments["justification"] = answer.into();
        (tool, arguments)
    };
    let cat = || sh(format!("cat {outside:?}; echo $OWN"));
    let job = json!({"command": format!("touch {outside:?}.job"), "description": "Job", "run_in_background": true});
    rig.expect(
        &session,
        &[
            (escalated(cat(), "no"), "rejected"),
            (escalated(cat(), "yes"), "seentoo"),
            (cat(), "No such file"),
            (
                escalated(write(outside.with_file_name("b"), "x"), "yes"),
                "Created",
            ),
            (escalated(("bash", job), "yes"), "job"),
            (read(&outside), "not found"),
        ],
    )
    .await;
    eventually("the job ran outside", || {
        outside.with_extension("job").exists()
    })
    .await;
    session
        .set_permission(PermissionMode::FullAccess)
        .await
        .unwrap();
    rig.expect(&session, &[(read(&outside), "seen"), (cat(), "seentoo")])
        .await;
    harness.close().await.unwrap();
}

#[tokio::test]
async fn the_users_instructions_are_given_and_the_projects_can_be_turned_off_for_good() {
    let rig = Rig::new().await;
    let (home, folder) = (rig.test.home(), rig.test.workspace());
    let skill =
        |name: &str| format!("---\nname: {name}\ndescription: About {name}\n---\nBody of {name}");
    put(home.join("AGENTS.md"), "USER RULES");
    put(rig.root.join("dotfiles/mine/SKILL.md"), skill("mine"));
    fs::create_dir(home.join("skills")).unwrap();
    symlink(rig.root.join("dotfiles/mine"), home.join("skills/mine")).unwrap();
    put(folder.join("AGENTS.md"), "PROJECT RULES");
    put(folder.join("inner/AGENTS.md"), "PROJECT INNER RULES");
    put(folder.join("inner/a"), "text");
    put(
        folder.join(".agents/skills/theirs/SKILL.md"),
        skill("theirs"),
    );
    let harness = rig.test.start().await.unwrap();
    let load = |name: &str| ("skill", json!({"name": name}));

    let session = harness
        .session()
        .id("s")
        .project_instructions(false)
        .open()
        .await
        .unwrap();
    session.send("Hello.").await.unwrap();
    session.close().await.unwrap();
    let session = harness
        .session()
        .id("s")
        .permission(PermissionMode::FullAccess)
        .open()
        .await
        .unwrap();
    rig.expect(
        &session,
        &[(load("theirs"), "unknown"), (read("inner/a"), "text")],
    )
    .await;
    session
        .set_permission(PermissionMode::WorkspaceWrite)
        .await
        .unwrap();
    rig.expect(&session, &[(load("mine"), "Body of mine")])
        .await;
    assert!(
        rig.model_saw("USER RULES") && !rig.model_saw("PROJECT") && !rig.model_saw("About theirs")
    );
    rig.expect(&session, &[(read("AGENTS.md"), "PROJECT RULES")])
        .await;

    let session = harness.session().open().await.unwrap();
    rig.expect(
        &session,
        &[
            (load("theirs"), "Body of theirs"),
            (read("inner/a"), "text"),
        ],
    )
    .await;
    assert!(rig.model_saw("PROJECT INNER RULES"));
    harness.close().await.unwrap();
}

#[tokio::test]
async fn without_a_sandbox_commands_are_refused_and_the_file_tools_stay_confined() {
    let rig = Rig::new().await;
    let broken = put(
        rig.root.join("bin/bwrap"),
        "#!/bin/sh\necho no namespaces >&2; exit 1",
    );
    // One that the agent could have written is never run.
    let planted = put(
        rig.test.workspace().join("bin/bwrap"),
        "#!/bin/sh\ntouch \"$0.ran\"",
    );
    for program in [&broken, &planted] {
        fs::set_permissions(program, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let outside = put(rig.root.join("outside/a"), "CANARY");
    symlink(outside.parent().unwrap(), rig.test.workspace().join("link")).unwrap();
    let [first, second] = [&planted, &broken].map(|program| program.parent().unwrap().display());
    let config = rig.config(&[("PATH", &format!("{first}:{second}:/usr/bin:/bin"))]);
    let harness = DeepSeekHarness::start(config).await.unwrap();
    let session = harness.session().open().await.unwrap();
    let grep = |path: &str| ("grep", json!({"pattern": "CAN.RY|own", "path": path}));
    rig.expect(
        &session,
        &[
            (sh("touch ran"), "no namespaces"),
            (write("a", "own"), "Created"),
            (grep("."), "own"),
            (grep("link"), "not found"),
            (grep("link/../outside"), "not found"),
            (grep("/tmp"), "not found"),
            (read(&outside), "not found"),
        ],
    )
    .await;
    let refused = session
        .confinement()
        .await
        .unwrap()
        .shell("touch ran")
        .await;
    assert!(matches!(refused, Err(Error::Unsupported(_))));
    assert!(!rig.model_saw("CANARY") && find(rig.test.workspace(), "ran").is_empty());
    harness.close().await.unwrap();
}

#[tokio::test]
async fn a_fork_sees_its_own_uploads_where_the_model_first_saw_them() {
    let rig = Rig::new().await;
    let harness = rig.test.start().await.unwrap();
    let upload = |name: &str| Input::from("Keep it.").with(ContentBlock::file("kept", name));
    let messages = || rig.test.model().last_request().body()["messages"].clone();
    let first = harness.session().open().await.unwrap();
    first.send(upload("first.txt")).await.unwrap();
    let shared = find(rig.test.home(), "first.txt").remove(0);
    let second = first.fork().await.unwrap().fork().await.unwrap();
    second.send(upload("second.txt")).await.unwrap();
    let before = messages();
    first.send(upload("later.txt")).await.unwrap();
    let later = find(rig.test.home(), "later.txt").remove(0);

    let third = second.fork().await.unwrap();
    third.send("Go on.").await.unwrap();
    let before = before.as_array().unwrap();
    assert!(messages().as_array().unwrap().starts_with(before));
    let cat = |path: &Path| sh(format!("cat {}", path.display()));
    let table = [
        (read(&shared), "kept"),
        (cat(&shared), "kept"),
        (read(&later), "not found"),
        (cat(&later), "No such file"),
    ];
    rig.expect(&third, &table).await;
    harness.close().await.unwrap();
}

#[tokio::test]
async fn uploads_follow_a_fork_and_a_history_into_its_own_folder() {
    let rig = Rig::new().await;
    let harness = rig.test.start().await.unwrap();
    let source = harness.session().open().await.unwrap();
    let input = Input::from("Keep it.").with(ContentBlock::file("kept", "upload.txt"));
    source
        .send(input.with(ContentBlock::image(PNG, "image/png")))
        .await
        .unwrap();
    let original = find(rig.test.home(), "upload.txt").remove(0);
    let fork = source.fork().await.unwrap();
    let seeded = harness
        .session()
        .history(source.history().await.unwrap())
        .open()
        .await
        .unwrap();
    fs::remove_dir_all(original.ancestors().nth(5).unwrap()).unwrap();

    let copies = find(rig.test.home(), "upload.txt");
    assert_eq!(copies.len(), 2);
    for session in [fork, seeded] {
        let results = rig
            .run(&session, &copies.iter().map(read).collect::<Vec<_>>())
            .await;
        assert_eq!(
            results
                .iter()
                .filter(|result| result.contains("kept"))
                .count(),
            1
        );
        assert_eq!(
            rig.test.model().requests().last().unwrap().images().len(),
            1
        );
    }
    harness.close().await.unwrap();
}

#[tokio::test]
async fn a_search_sees_what_a_command_sees_and_obeys_gits_ignore_rules() {
    let rig = Rig::new().await;
    let folder = rig.test.workspace();
    for name in [
        "src/kept",
        "src/by-project",
        "src/by-repository",
        "src/by-user",
    ] {
        put(folder.join(name), "needle");
    }
    put(folder.join(".gitignore"), "by-project");
    put(folder.join(".git/info/exclude"), "by-repository");
    put(rig.root.join("user/.config/git/ignore"), "by-user");
    let granted = put(rig.root.join("granted/file"), "needle, granted");
    symlink(granted.parent().unwrap(), folder.join("to-granted")).unwrap();
    let outside = put(rig.root.join("outside/file"), "needle CANARY");
    symlink(outside.parent().unwrap(), folder.join("to-outside")).unwrap();
    let config = Config {
        hidden_paths: vec![
            put(folder.join("src/settings"), "needle CANARY"),
            put(folder.join("private/a"), "needle CANARY").with_file_name(""),
        ],
        ..rig.config(&[("HOME", rig.root.join("user").to_str().unwrap())])
    };
    let harness = DeepSeekHarness::start(config).await.unwrap();
    let session = harness.session().read([granted.parent().unwrap()]);
    let session = session.open().await.unwrap();
    let grep = |path: &str| ("grep", json!({"pattern": "needle", "path": path}));
    let table = [
        (grep("."), "src/kept"),
        (grep("src"), "src/kept"),
        (grep("src/settings"), "No matches"),
        (("glob", json!({"pattern": "kept"})), "src/kept"),
        (grep("to-granted"), "needle, granted"),
        (grep("../granted"), "needle, granted"),
        (grep("to-outside"), "No such file"),
        (grep(".."), "granted/file"),
        (
            ("glob", json!({"pattern": "env", "path": "/usr/bin"})),
            "env",
        ),
    ];
    rig.expect(&session, &table).await;
    assert!(!rig.model_saw("CANARY") && !rig.model_saw("src/by-"));
}
