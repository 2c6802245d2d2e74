//! The config file.

use crate::support::*;

const OWN: &str = "../config/dshkit/config.toml";

#[tokio::test]
async fn it_gives_defaults_that_yield_to_flags_and_to_a_sessions_restrictions() {
    let cli = Cli::new(Script::always("ok")).await;
    let file = "\u{feff}instructions = 'From the file.'\r\ndenyTools = ['glob']\r\ntimeout = '5m'\r\n\
        [endpoints.big]\r\nmodel = 'deepseek-v4-pro'\r\n";
    cli.write(OWN, file);
    for planted in ["config.toml", "dshkit.toml", "dshkit/config.toml"] {
        cli.write(planted, "not read");
    }
    let asked = async |flags: &[&str]| {
        cli.run(&[&["run", "Hi"], flags].concat()).await.ok();
        let request = cli.model().last_request();
        let has = |tool| request.tool_names().contains(&tool);
        json!([
            request.model(),
            request.system().contains("From the file."),
            has("glob"),
            has("grep")
        ])
    };
    assert_eq!(
        asked(&["--session=a"]).await,
        json!(["deepseek-flash", true, false, true])
    );
    let flags = [
        "--session=b",
        "--endpoint=big",
        "--system=Mine.",
        "--deny-tool=grep",
    ];
    assert_eq!(
        asked(&flags).await,
        json!(["deepseek-v4-pro", false, true, false])
    );
    assert_eq!(
        asked(&["--resume=b"]).await,
        json!(["deepseek-flash", true, true, false])
    );
    cli.write("empty.toml", "");
    let flags = ["--resume=a", "--config=empty.toml"];
    assert_eq!(
        asked(&flags).await,
        json!(["deepseek-flash", false, false, true])
    );
}

#[tokio::test]
async fn the_manuals_file_loads() {
    let manual = include_str!("../../../../docs/command.md");
    let (_, rest) = manual.split_once("```toml").unwrap();
    let cli = Cli::new(Script::always("ok")).await;
    let file = rest.split_once("```").unwrap().0;
    cli.write("../handbook", "");
    cli.write(OWN, file.replace("~/handbook", "../../handbook"));
    cli.run(&["run", "Hi"]).await.ok();
    assert!(
        !cli.model()
            .last_request()
            .tool_names()
            .contains(&"web_fetch")
    );
}

#[tokio::test]
async fn a_mistake_in_it_is_an_error_that_names_the_place() {
    let cli = Cli::new(Script::new()).await;
    for (file, says) in [
        (
            "model = 'm'\ndenyTool = ['bash']",
            &["config.toml: line 2", "denyTool", "denyTools"][..],
        ),
        ("denyTools = 'bash'", &["line 1", "sequence"]),
        ("[batch]\njbos = 2", &["line 2", "jbos"]),
        ("[endpoints.a]\nmodle = 'm'", &["line 2", "modle"]),
        (
            "endpoint = 'b'\n[endpoints.a]",
            &["no endpoint \"b\"", "\"a\""],
        ),
        ("timeout = 0", &["above zero"]),
        ("patches = ['absent.yml']", &["dshkit", "absent.yml"]),
        (
            "[mcpServers.a]\ncommand = '${DSHKIT_UNSET}'",
            &["DSHKIT_UNSET is not set"],
        ),
    ] {
        cli.write(OWN, file);
        cli.run(&["run", "Hi"]).await.exits(2, says);
    }
    let ran = cli.run(&["run", "--config=absent.toml", "Hi"]).await;
    ran.exits(2, &["absent.toml"]);
}

#[cfg(unix)]
#[tokio::test]
async fn it_is_hidden_where_it_is_a_link_into_the_agents_folder() {
    let cli = Cli::new(Script::sequence([bash("cat dotfile plain"), "ok".into()])).await;
    cli.write("dotfile", "# CANARY");
    cli.write("plain", "in plain sight");
    let own = cli.workspace().join(OWN);
    std::fs::create_dir_all(own.parent().unwrap()).unwrap();
    std::os::unix::fs::symlink(cli.workspace().join("dotfile"), own).unwrap();
    cli.run(&["run", "Hi"]).await.ok();
    let request = cli.model().last_request();
    assert!(request.contains("in plain sight") && !request.contains("CANARY"));
}
