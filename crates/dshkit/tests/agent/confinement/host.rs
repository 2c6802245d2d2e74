//! The host's own commands, which need no runtime.

use std::time::Duration;

use super::*;

/// A scratch folder with a user's home and a project, and a way to confine commands to a folder in it.
pub struct Machine {
    pub root: PathBuf,
    pub variables: Vec<(&'static str, String)>,
    _scratch: tempfile::TempDir,
}

impl Machine {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let root = scratch.path().canonicalize().unwrap();
        put(root.join("project/file"), "text");
        let text = |name: &str| root.join(name).display().to_string();
        let variables = vec![
            ("HOME", text("user")),
            ("XDG_CONFIG_HOME", text("user/.config")),
            ("DSH_HOME", text("dsh")),
            ("DSHKIT_CACHE_DIR", text("cache")),
            ("DSH_PERMISSION_MODE", "workspace-write".into()),
        ];
        Self {
            root,
            variables,
            _scratch: scratch,
        }
    }

    pub fn confine(&self, folder: &str, settings: Settings) -> Confinement {
        let variables = self
            .variables
            .iter()
            .map(|(name, value)| (name.to_string(), value.clone()));
        let config = Config {
            env: Some(variables.collect()),
            ..Config::default()
        };
        Confinement::new(&config, &settings.cwd(self.root.join(folder))).unwrap()
    }
}

pub async fn expect(confinement: &Confinement, table: &[(&str, &str)]) {
    for (command, expected) in table {
        let output = confinement.shell(*command).await.unwrap().output;
        assert!(
            output.contains(expected) && !output.contains("CANARY"),
            "{command} gave {output}"
        );
    }
}

#[tokio::test]
async fn a_command_reports_its_end_and_leaves_nothing() {
    let machine = Machine::new();
    let hidden = put(machine.root.join("hidden/test"), "checked");
    let confinement = machine.confine("project", Settings::default());

    let ended = confinement.shell("seq 100000; echo \"$WORD\" >&2; exit 3");
    let ended = ended.env("WORD", "$(end)").keep_bytes(14).await.unwrap();
    assert_eq!(
        (ended.status, ended.timed_out, &*ended.output),
        (Some(3), false, "100000\n$(end)\n")
    );

    let cat = || confinement.shell(format!("cat {hidden:?}"));
    assert_eq!(cat().read(&hidden).await.unwrap().output, "checked");
    assert!(!cat().await.unwrap().success());
    assert!(
        confinement
            .shell(greeter("hello"))
            .network(true)
            .await
            .unwrap()
            .success()
    );
    let late = confinement
        .shell("sleep 600")
        .time_limit(Duration::from_millis(50))
        .await
        .unwrap();
    assert_eq!((late.status, late.timed_out), (None, true));

    let beat = machine.root.join("project/beat");
    tokio::select! {
        _ = confinement.shell(format!("setsid bash -c '{}'", heartbeat("beat"))).into_future() => panic!("it ended"),
        () = eventually("it runs", || beat.exists()) => {}
    }
    eventually("it stops", || {
        let _ = fs::remove_file(&beat);
        std::thread::sleep(Duration::from_millis(100));
        !beat.exists()
    })
    .await;

    expect(
        &confinement,
        &[(
            "mkdir -p ~/a/b; touch /tmp/left; chmod 0 ~/a; echo ok",
            "ok",
        )],
    )
    .await;
    drop(confinement);
    eventually("its files go", || {
        find(&machine.root.join("cache"), "left").is_empty()
    })
    .await;
}

#[tokio::test]
async fn toolchains_and_packages_can_be_used_but_not_changed_and_their_tokens_stay_hidden() {
    use std::os::unix::fs::PermissionsExt;

    let mut machine = Machine::new();
    let (user, service) = (machine.root.join("user"), machine.root.join("service"));
    let node = put(
        user.join(".nvm/versions/node/v1/bin/node"),
        "#!/bin/sh\ncat ${0%/*}/../lib/part",
    );
    fs::set_permissions(&node, PermissionsExt::from_mode(0o755)).unwrap();
    put(user.join(".nvm/versions/node/v1/lib/part"), "part of node");
    put(
        user.join(".nvm/versions/node/v1/etc/npmrc"),
        "_authToken=CANARY",
    );
    put(service.join("bin/python"), "");
    put(service.join(".env"), "CANARY");
    put(
        user.join(".npmrc"),
        "registry=https://mirror.test/\n//mirror.test/:_authToken=CANARY",
    );
    put(
        user.join(".cargo/config.toml"),
        "[registries.own]\nindex = 'https://u:CANARY@mirror.test/'\ntoken = 'CANARY'",
    );
    put(user.join(".cargo/credentials.toml"), "CANARY");
    put(
        user.join(".cargo/registry/cache/r/dep-1.0.0.crate"),
        "archive",
    );
    let source = put(
        user.join(".cargo/registry/src/r/dep-1.0.0/lib.rs"),
        "source",
    );
    put(
        machine.root.join("project/Cargo.lock"),
        "[[package]]\nname = \"dep\"\nversion = \"1.0.0\"\n",
    );
    let path = format!(
        "{}:{}/bin:/usr/bin:/bin",
        node.parent().unwrap().display(),
        service.display()
    );
    machine.variables.extend([
        ("PATH", path),
        ("CARGO_HOME", user.join(".cargo").display().to_string()),
    ]);

    let confinement = machine.confine("project", Settings::default());
    let everything = format!(
        "grep -rs CAN {:?} $CARGO_HOME ~; env; echo end",
        machine.root
    );
    let table = [
        ("node", "part of node"),
        (&*everything, "end"),
        (
            "cat ~/.npmrc $CARGO_HOME/config.toml",
            "registry=https://mirror.test/\n[registries.own]\nindex = 'https://mirror.test/'",
        ),
        (
            "cd $CARGO_HOME/registry; cat cache/r/*.crate src/r/*/lib.rs",
            "archivesource",
        ),
        (
            "echo changed > $CARGO_HOME/registry/src/r/dep-1.0.0/lib.rs",
            "Read-only",
        ),
    ];
    expect(&confinement, &table).await;
    // What one command fetches is there for the later ones, beside what the user has.
    let fetch = confinement.shell("echo fetched > $CARGO_HOME/registry/cache/r/new");
    assert!(fetch.network(true).await.unwrap().success());
    expect(&confinement, &table).await;
    expect(
        &confinement,
        &[("cat $CARGO_HOME/registry/cache/r/new", "fetched")],
    )
    .await;
    assert_eq!(fs::read_to_string(source).unwrap(), "source");
    assert!(find(&user, "new").is_empty());

    let shown = confinement.to_string();
    assert!(
        shown.contains("v1/bin") && shown.contains("a loopback of its own"),
        "{shown}"
    );
}

#[tokio::test]
async fn the_sandbox_is_not_started_through_a_link_that_the_agent_can_change() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let mut machine = Machine::new();
    let (bin, path) = (
        machine.root.join("project/bin"),
        std::env::var("PATH").unwrap(),
    );
    fs::create_dir(&bin).unwrap();
    symlink(which::which("bwrap").unwrap(), bin.join("bwrap")).unwrap();
    machine
        .variables
        .push(("PATH", format!("{}:{path}", bin.display())));
    let confinement = machine.confine("project", Settings::default());
    expect(&confinement, &[("rm bin/bwrap && echo gone", "gone")]).await;
    let planted = put(bin.join("bwrap"), "#!/bin/sh\necho CANARY");
    fs::set_permissions(planted, PermissionsExt::from_mode(0o755)).unwrap();
    expect(&confinement, &[("echo confined", "confined")]).await;
}

#[tokio::test]
async fn one_command_can_do_without_the_sessions_network() {
    let (machine, greet) = (Machine::new(), greeter("hello"));
    let confinement = machine.confine("project", Settings::default().network(true));
    assert!(confinement.shell(&greet).await.unwrap().success());
    assert!(
        !confinement
            .shell(greet)
            .network(false)
            .await
            .unwrap()
            .success()
    );
}
