//! Rewinds, with the test in the place of the agent and of the runtime's log.

use std::assert_matches;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use serde_json::json;
use tempfile::{TempDir, tempdir};

use super::edits::{edit, read, write};
use crate::Error;
use crate::files;
use crate::store::checkpoints::Cause;
use crate::store::{Checkpoints, Rewind, Rewound, RunningTurn, Store, log};

struct Session {
    scratch: TempDir,
    store: Store,
    root: PathBuf,
    log: PathBuf,
}

impl Session {
    fn new() -> Self {
        let scratch = tempdir().unwrap();
        let (home, root) = (scratch.path().join("home"), scratch.path().join("work"));
        let store = Store::new(&home, &home.join("sessions/a/b/session.v4.jsonl.zstd")).unwrap();
        let log = store.log_path("s", Some(&root));
        for folder in [&root, log.parent().unwrap()] {
            fs::create_dir_all(folder).unwrap();
        }
        let header = json!({"id": "s", "version": 4, "createdAt": 0, "cwd": root});
        log::write(&log, &format!("{header}\n")).unwrap();
        Self {
            scratch,
            store,
            root,
            log,
        }
    }

    fn checkpoints(&self) -> Checkpoints {
        Checkpoints::of(&self.store.home, &self.store.record("s"), &self.root)
    }

    fn text(&self) -> String {
        log::read(&self.log).unwrap().1
    }

    fn begin(&self) -> RunningTurn {
        let turn = self.checkpoints().begin(false).unwrap();
        let time = files::millis(SystemTime::now());
        let event = |kind, data| json!({"type": kind, "seq": 0, "time": time, "data": data});
        let start = event("turn/start", json!({"turn": 0}));
        let prompt = event(
            "user/message",
            json!({"content": [], "source": {"kind": "user"}}),
        );
        log::write(&self.log, &format!("{}{start}\n{prompt}\n", self.text())).unwrap();
        turn
    }

    fn turn(&self, work: impl FnOnce(&Path)) {
        let turn = self.begin();
        work(&self.root);
        turn.finish().unwrap();
    }

    fn rewind(&self, to: Rewind) -> Rewound {
        self.store.rewind("s", to).unwrap()
    }

    fn conflicts(&self, to: Rewind) -> Vec<PathBuf> {
        let before = (read(&self.root), self.text());
        let Err(Error::FilesChanged(paths)) = self.store.rewind("s", to) else {
            panic!("the rewind was not refused");
        };
        assert_eq!((read(&self.root), self.text()), before);
        paths
    }

    fn file(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap()
    }
}

#[test]
fn random_turns_are_rewound_to_each_and_back() {
    for seed in 0..25 {
        println!("seed {seed}");
        let (session, rng) = (Session::new(), &mut Rng::with_seed(seed));
        let state = || (read(&session.root), session.text());
        edit(&session.root, rng, 25);
        let mut states = Vec::new();
        // The second round builds on a rewind.
        for _ in 0..2 {
            while states.len() < 4 {
                states.push(state());
                let count = rng.usize(..15);
                session.turn(|root| edit(root, rng, count));
            }
            let end = state();
            for (turn, expected) in (1..).zip(&states) {
                let rewound = session.rewind(Rewind::before(turn));
                assert_eq!((rewound.turns, rewound.not_covered), (turn - 1, vec![]));
                assert_eq!(&state(), expected, "before {turn}");
                session.rewind(Rewind::undo());
                assert_eq!(state(), end, "undoing {turn}");
            }
            for turn in (rng.u32(1..=4)..=4).rev() {
                let [first, second] = match rng.bool() {
                    true => [Rewind::files_only, Rewind::conversation_only],
                    false => [Rewind::conversation_only, Rewind::files_only],
                };
                session.rewind(first(Rewind::before(turn)));
                session.rewind(second(Rewind::before(turn)));
                assert_eq!(Some(state()), states.pop());
            }
        }
    }
}

#[test]
fn what_others_changed_is_left_or_refused_by_name() {
    let session = Session::new();
    let root = &session.root;
    write(
        root,
        &[
            ("after", "0"),
            ("between", "0"),
            ("mine", "0"),
            (".gitignore", "*.tmp"),
        ],
    );
    session.turn(|root| {
        write(
            root,
            &[
                ("after", "1"),
                ("between", "1"),
                ("new/a", ""),
                ("new/b.tmp", ""),
            ],
        )
    });
    write(root, &[("between", "user"), ("mine", "user")]);
    session.turn(|root| write(root, &[("between", "2")]));
    write(root, &[("after", "user")]);

    assert_eq!(
        session.conflicts(Rewind::before(1)),
        ["after", "between"].map(Path::new)
    );
    let theirs = read(root);
    session.rewind(Rewind::before(1).force());
    assert_eq!(
        ["after", "between", "mine"].map(|name| session.file(name)),
        ["0", "0", "user"]
    );
    assert!(root.join("new/b.tmp").exists() && !root.join("new/a").exists());
    session.rewind(Rewind::undo());
    assert_eq!(read(root), theirs);
    session.rewind(Rewind::before(2));
    assert_eq!(session.file("between"), "user");
}

#[test]
fn a_rewind_follows_no_link_and_names_what_it_cannot_cover() {
    let session = Session::new();
    let (root, outside) = (&session.root, session.scratch.path().join("outside"));
    let grow = |name: &str, size| {
        fs::File::create(root.join(name))
            .unwrap()
            .set_len(size)
            .unwrap()
    };
    let set_mode = |name: &str, mode| {
        fs::set_permissions(root.join(name), PermissionsExt::from_mode(mode)).unwrap()
    };
    write(&outside, &[("file", "canary")]);
    write(
        root,
        &[
            ("dir/file", "0"),
            ("linked", "0"),
            ("later/file", "0"),
            ("locked/file", "0"),
        ],
    );
    grow("huge", 40 << 20);
    session.turn(|root| {
        fs::remove_dir_all(root.join("dir")).unwrap();
        symlink(&outside, root.join("dir")).unwrap();
        fs::remove_file(root.join("linked")).unwrap();
        fs::hard_link(outside.join("file"), root.join("linked")).unwrap();
        fs::remove_file(root.join("later/file")).unwrap();
        symlink(outside.join("file"), root.join(".dshkit-rewind")).unwrap();
        write(root, &[("locked/new", "1")]);
        set_mode("locked", 0o555);
        grow("huge", 1);
        grow("new-huge", 40 << 20);
    });
    fs::remove_dir(root.join("later")).unwrap();
    symlink(&outside, root.join("later")).unwrap();
    let untouched = read(&outside);

    assert_matches!(session.store.rewind("s", Rewind::before(1)), Err(Error::FilesChanged(paths)) if paths == [Path::new("later")]);
    let rewound = session.rewind(Rewind::before(1).force());
    assert_eq!(rewound.not_covered, ["huge", "new-huge"].map(Path::new));
    assert_eq!(
        ["dir/file", "linked", "later/file"].map(|name| session.file(name)),
        ["0"; 3]
    );
    assert!(root.join("new-huge").exists() && !root.join("locked/new").exists());
    assert_eq!(read(&outside), untouched);
}

#[test]
fn a_rewind_that_was_killed_is_repeated_and_undone_as_one() {
    for was_cut in [false, true] {
        let session = Session::new();
        let root = &session.root;
        write(root, &[("a", "0"), ("b", "0"), ("c/file", "0")]);
        let start = (read(root), session.text());
        session.turn(|root| {
            fs::remove_dir_all(root.join("c")).unwrap();
            write(root, &[("a", "1"), ("b", "1"), ("c", "1")]);
        });
        let end = (read(root), session.text());

        // As if it died after one file, and between removing `c` and making it anew.
        session.rewind(Rewind::before(1));
        let mut step = session.checkpoints().steps().unwrap().remove(1);
        let Cause::Rewind(rewind) = &mut step.cause else {
            panic!()
        };
        rewind.is_finished = false;
        session.checkpoints().replace(1, &step).unwrap();
        if !was_cut {
            log::write(&session.log, &end.1).unwrap();
            fs::remove_dir_all(root.join("c")).unwrap();
            write(root, &[("b", "1"), (".dshkit-rewind", "half")]);
        }

        session.rewind(Rewind::before(1));
        assert_eq!((read(root), session.text()), start);
        session.rewind(Rewind::undo());
        assert_eq!((read(root), session.text()), end);
    }
}

#[test]
fn a_turn_that_was_killed_is_rewound_apart_from_later_changes() {
    let session = Session::new();
    write(&session.root, &[("agent", "0"), ("user", "0")]);
    let turn = session.begin();
    write(&session.root, &[("agent", "1")]);
    drop(turn);
    std::thread::sleep(Duration::from_millis(50));
    // The last heartbeat counts for three seconds.
    let started = session
        .store
        .record("s")
        .folder()
        .join("checkpoints/running/started");
    let last_seen = SystemTime::now() - Duration::from_millis(3020);
    fs::File::open(started)
        .unwrap()
        .set_modified(last_seen)
        .unwrap();
    write(&session.root, &[("user", "1")]);
    fs::remove_dir_all(session.store.home.join("dshkit/mirrors")).unwrap();

    assert_eq!(
        session.rewind(Rewind::before(1)).not_covered,
        [Path::new("user")]
    );
    assert_eq!(["agent", "user"].map(|name| session.file(name)), ["0", "1"]);
}

#[test]
fn a_log_with_damage_before_its_end_is_not_shortened() {
    let session = Session::new();
    session.turn(|_| {});
    let sound = fs::read(&session.log).unwrap();
    let cut_short = &sound[..10];
    let damaged = [&sound, cut_short, &sound].concat();
    fs::write(&session.log, &damaged).unwrap();
    let refused = session.store.rewind("s", Rewind::before(1)).unwrap_err();
    assert!(
        refused.to_string().contains("is damaged at byte"),
        "{refused}"
    );
    assert_eq!(fs::read(&session.log).unwrap(), damaged);

    fs::write(&session.log, [&sound, cut_short].concat()).unwrap();
    assert_eq!(session.rewind(Rewind::before(1)).turns, 0);
}
