use super::host::{Machine, expect};
use super::*;

const COMMIT: &str = "echo $RANDOM > new && git add new && git commit -qm new && git status -s && git log -1 --format=by\\ %an";

#[tokio::test]
async fn a_commit_works_wherever_the_repository_names_the_folder_and_its_hooks_stay_as_they_are() {
    let machine = Machine::new();
    let settings =
        "[user]\nname = Ann \\\"A\\\" B\nemail = ann@example.test\n[http]\nextraHeader = CANARY";
    put(machine.root.join("user/.gitconfig"), settings);
    let set_up = "git init -q library && git -C library commit -qm first --allow-empty && cd project && git init -q \
        && mkdir -p inner .husky/_ && touch inner/file && git config core.hooksPath .husky/_ \
        && sed -i '/hooksPath/s/$/ # shared/' .git/config \
        && git -c protocol.file.allow=always submodule -q add ../library deps/library \
        && git add . && git commit -qm first && git worktree add -q ../worktree \
        && mkdir ../forged ../forged-module && cp ../worktree/.git ../forged \
        && echo \"gitdir: $PWD/.git/modules/deps/library\" > ../forged-module/.git";
    let unconfined = machine.confine(
        "",
        Settings::default().permission(PermissionMode::FullAccess),
    );
    let done = unconfined.shell(set_up).await.unwrap();
    assert!(done.success(), "{}", done.output);

    let enclosing = || Settings::default().enclosing_repository(true);
    for (folder, settings) in [
        ("project", Settings::default()),
        ("worktree", Settings::default()),
        ("project/deps/library", Settings::default()),
        ("project/inner", enclosing()),
    ] {
        let table = [
            (COMMIT, "by Ann \"A\" B"),
            (
                "git config --list; git diff --name-status -- :/file; echo end",
                "\nend",
            ),
            (
                "cd $(git rev-parse --git-common-dir); touch hooks/pre-commit",
                "Read-only",
            ),
            ("git config core.fsmonitor run-me", "could not write config"),
            (
                "cd $(git rev-parse --show-toplevel); mv .git moved || echo stays",
                "stays",
            ),
        ];
        expect(&machine.confine(folder, settings), &table).await;
    }
    let guarded = [
        ("touch .husky/pre-commit", "Read-only"),
        ("touch .git/modules/deps/library/config", "Read-only"),
        ("touch .git/worktrees/worktree/commondir", "Read-only"),
    ];
    expect(&machine.confine("project", Settings::default()), &guarded).await;
    expect(
        &machine.confine("project/inner", enclosing()),
        &[("cat ../file; touch ../file", "texttouch")],
    )
    .await;
    for folder in ["project/inner", "forged", "forged-module"] {
        expect(
            &machine.confine(folder, Settings::default()),
            &[("git log", "not a git repository")],
        )
        .await;
    }

    // Another session in the same folder need not have `.git` in its table, and so can move it.
    let confinement = machine.confine("project", Settings::default());
    let swapped = unconfined
        .shell("cd project; mv .git old; ln -s ../library/.git .git")
        .await;
    assert!(swapped.unwrap().success());
    let refused = confinement.shell("true").await.unwrap_err();
    assert!(
        refused.to_string().contains("replaced by a link"),
        "{refused}"
    );
}
