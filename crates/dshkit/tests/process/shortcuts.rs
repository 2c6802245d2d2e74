//! The start-up shortcuts apply, and change nothing but the time and memory.

use std::fs;
use std::path::Path;

use dshkit::Config;
use dshkit_testing::TestRuntime;
use serde_json::{Value, json};

use crate::support::*;

/// The test's configuration, with `script` as the user's own Node preload.
fn preloading(test: &TestRuntime, script: &str) -> Config {
    let file = write(test.home().join("preload.cjs"), script);
    with_env(test.config(), "NODE_OPTIONS", format!("--require {file:?}"))
}

/// Takes a turn, and returns the source of each module that the runtime loaded, by package path.
/// The entry `edits` has the table of edits, if the runtime read it.
async fn modules_loaded(test: &TestRuntime, prelude: &str, shortcuts: &str) -> Value {
    let log = test.home().join("modules");
    let recorder = format!(
        r#"{prelude}
        const fs = require("node:fs"), loader = require("node:module"), seen = {{}};
        process.nextTick(() => loader.registerHooks({{ load(url, context, next) {{
            const loaded = next(url, context);
            seen[url.split(/node_modules\/(?:@deepseek-ai\/)?/).at(-1)] = String(loaded.source);
            return loaded;
        }} }}));
        process.on("exit", () => {{
            const table = Object.keys(loader._cache).find((file) => file.endsWith("edits.cjs"));
            if (table) seen.edits = Function("exports", fs.readFileSync(table) + ";return EDITS")({{}});
            fs.writeFileSync({log:?}, JSON.stringify(seen));
        }});"#
    );
    let config = with_env(preloading(test, &recorder), "DSHKIT_SHORTCUTS", shortcuts);
    assert_eq!(ask(config, "hi").await, "ok");
    serde_json::from_slice(&fs::read(log).unwrap()).unwrap()
}

const SKIPPED: [&str; 5] = [
    "dsh-session-projection-cache/lib/index.js",
    "dsh-llm-pi-ai/lib/index.js",
    "dsh-otel/lib/index.js",
    "dsh-plugin-manager/lib/index.js",
    "turndown/lib/turndown.cjs.js",
];

#[tokio::test]
async fn the_pinned_build_takes_every_shortcut_unless_they_are_off() {
    let test = agreeable().await;
    let pinned = modules_loaded(&test, "", "on").await;
    let disguise = r#"let real;
        Object.defineProperty(process, "pkg", {
            set(value) { real = value; },
            get: () => real && { ...real, entrypoint: "/snapshot/other/main.mjs" },
        });"#;
    let other = modules_loaded(&test, disguise, "on").await;
    let off = modules_loaded(&test, "", "off").await;

    for module in SKIPPED {
        assert!(
            pinned[module].is_null() && other[module].is_string() && off[module].is_string(),
            "{module}"
        );
    }
    assert!(other["edits"].is_null() && off["edits"].is_null());
    for module in ["session-persistence-jsonl", "fs-local", "skill-filesystem"] {
        let module = format!("dsh-{module}/lib/index.js");
        assert!(
            off[&module].is_string() && pinned[&module] == off[&module],
            "{module}"
        );
    }
    for (module, edits) in pinned["edits"].as_object().unwrap() {
        let mut source = off[module].as_str().expect(module).to_owned();
        for [from, to] in serde_json::from_value::<Vec<[String; 2]>>(edits.clone()).unwrap() {
            assert_eq!(source.matches(&from).count(), 1, "{module}: {from}");
            source = source.replace(&from, &to);
        }
        assert!(pinned[module] == source, "{module} was not edited");
    }
}

#[tokio::test]
async fn the_model_gets_the_same_request_as_from_a_stock_launch() {
    for profile in ["sdk", "sdk-minimal"] {
        let test = agreeable().await;
        let mut bodies = Vec::new();
        for bridge in [false, true] {
            ask(
                Config {
                    bridge,
                    ..with_profile(test.config(), profile)
                },
                "hi",
            )
            .await;
            let mut body = test
                .model()
                .last_request()
                .body()
                .as_object()
                .unwrap()
                .clone();
            body.retain(|field, _| !field.starts_with("dsh_"));
            bodies.push(Value::from(body));
        }
        assert_eq!(bodies[0], bodies[1]);
    }
}

#[cfg(unix)]
#[tokio::test]
async fn the_agents_shell_has_the_same_environment_as_under_a_stock_launch() {
    let users_own = with_env(Config::default(), "NODE_OPTIONS", "--no-deprecation").env;
    for (profile, extra) in [("sdk", None), ("sdk", users_own), ("sdk-minimal", None)] {
        let test = shell_model().await;
        let mut config = unconfined(with_profile(test.config(), profile));
        config
            .env
            .get_or_insert_default()
            .extend(extra.into_iter().flatten());
        let list = "env | grep -v SESSION_ID | sort > seen";
        let seen = stock_and_ours(config, list, &test.workspace().join("seen")).await;
        let differing = seen[0]
            .lines()
            .zip(seen[1].lines())
            .find(|(stock, ours)| stock != ours);
        assert_eq!(differing, None);
        assert_eq!(seen[0].len(), seen[1].len());
        assert!(seen[1].contains("PATH="));
    }
}

#[cfg(unix)]
#[tokio::test]
async fn sessions_do_the_same_work_with_the_shortcuts_on_and_off() {
    let test = shell_model().await;
    let mut answers = Vec::new();
    for (shortcuts, other) in [("off", "on"), ("on", "off")] {
        let cache = test.workspace().join(shortcuts);
        let config = with_env(test.config(), "DSHKIT_SHORTCUTS", shortcuts);
        let config = with_env(config, "DSHKIT_CACHE_DIR", &cache);
        let options = dshkit::PoolOptions {
            size: 1,
            ..Default::default()
        };
        let pool = soon(dshkit::Pool::start(config, options)).await.unwrap();
        let session = pool.session().id(shortcuts).open().await.unwrap();
        answers.push(
            session
                .send("echo $((6 * 7))$NODE_OPTIONS")
                .await
                .unwrap()
                .text,
        );
        let fork = pool.session().fork_of(shortcuts).open().await.unwrap();
        answers.push(fork.send("echo forked").await.unwrap().text);
        if shortcuts == "on" {
            let stored = pool.resume_session(other).await.unwrap();
            assert_eq!(
                stored.history().await.unwrap().len(),
                session.history().await.unwrap().len()
            );
        }
        pool.close().await.unwrap();
        assert_eq!(cache.join("bridge/warm").exists(), shortcuts == "on");
    }
    assert_eq!(answers[..2], answers[2..]);
    assert_eq!(answers[0].trim(), "42");
}

#[tokio::test]
async fn another_provider_works_from_a_patch_or_from_the_homes_settings() {
    for file in ["cordis.patch.yml", "settings.yaml"] {
        let test = agreeable().await;
        let config = json!({"providers": {"mine": {
            "api": "anthropic-messages",
            "baseURL": test.model().url(),
            "apiKeyEnv": "DEEPSEEK_API_KEY",
            "models": [{"id": "my-model"}],
        }}});
        if file == "settings.yaml" {
            write(
                test.home().join(file),
                json!({"llm-pi-ai": config}).to_string(),
            );
            // The runtime moves that file into the profile once it has started.
            let harness = dshkit::DeepSeekHarness::start(test.config()).await.unwrap();
            let moved = test.home().join("profiles/sdk/cordis.patch.yml");
            until(|| fs::read_to_string(&moved).unwrap().contains("my-model")).await;
            harness.close().await.unwrap();
        } else {
            write(
                test.home().join(file),
                json!([{"id": "llm-pi-ai", "config": config}]).to_string(),
            );
        }
        let config = Config {
            provider: "mine".into(),
            model: "my-model".into(),
            ..test.config()
        };
        assert_eq!(ask(config, "hi").await, "ok");
        assert_eq!(test.model().last_request().model(), "my-model");
    }
}

#[tokio::test]
async fn a_users_plugin_finds_every_service_and_the_edited_modules_behave_as_before() {
    let test = agreeable().await;
    let report = test.home().join("report");
    let plugin = format!(
        r#"import fs from "node:fs";
        export const inject = ["loader", "settings", "pluginManager", "typertGateway", "otel"];
        export async function apply(ctx) {{
            const web = await ctx.loader.import("@deepseek-ai/dsh-tool-web");
            const content = "<h1>Hi</h1><script>x</script><del>old</del><table><tr><th>a</th></tr></table>";
            const page = {{ url: "u", statusCode: 200, body: {{ kind: "html", content }} }};
            let missing;
            try {{ ctx.absent; }} catch (error) {{
                missing = [error instanceof Error, error.message, error.stack.includes("plugin.mjs")];
            }}
            fs.writeFileSync({report:?}, web.formatFetchOutput(page, 1000) + missing);
        }}"#
    );
    let reports = stock_and_ours(with_plugin(&test, &plugin), "hi", &report).await;
    assert_eq!(reports[0], reports[1]);
    assert!(
        reports[1].contains("# Hi") && reports[1].contains("~old~"),
        "{}",
        reports[1]
    );
    assert!(reports[1].ends_with("true,cannot get property \"absent\" without inject,true"));
}

/// Takes a turn without the bridge and one with it, and returns what each left in `report`.
async fn stock_and_ours(config: Config, prompt: &str, report: &Path) -> [String; 2] {
    let report_of = async |bridge| {
        ask(
            Config {
                bridge,
                ..config.clone()
            },
            prompt,
        )
        .await;
        let text = fs::read_to_string(report).unwrap();
        fs::remove_file(report).unwrap();
        text
    };
    [report_of(false).await, report_of(true).await]
}
