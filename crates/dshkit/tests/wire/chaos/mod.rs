//! Sessions on the real runtime under random use. Every turn has an answer of its own, so a mix-up
//! shows. The quick test and the soak differ only in size, and in that the soak kills runtimes.

mod model;
#[cfg(target_os = "linux")]
mod soak;
mod user;

use std::collections::BTreeMap;

use dshkit::DeepSeekHarness;
use dshkit_testing::TestRuntime;

use user::{Record, User};

async fn runtime() -> TestRuntime {
    let test = TestRuntime::from_fn(model::responder()).await.unwrap();
    test.model().keep_requests(0);
    test.fast_retries(2).unwrap()
}

/// Has each of `sessions` users take at least `turns` turns, all at once.
async fn converse(
    harness: &DeepSeekHarness,
    seed: u64,
    sessions: u64,
    turns: usize,
    kills: bool,
) -> Vec<Record> {
    let users = (0..sessions).map(|index| {
        let user = User::new(harness.clone(), seed, index, kills);
        tokio::spawn(user.take_turns(turns))
    });
    futures_util::future::try_join_all(users).await.unwrap()
}

/// Checks the stored sessions from a new process, and counts how their turns ended.
async fn audit(test: &TestRuntime, records: &[Record]) -> BTreeMap<&'static str, usize> {
    assert_eq!(test.model().problems(), [""; 0]);
    let harness = test.start().await.unwrap();
    let mut endings = BTreeMap::new();
    for record in records {
        record.check_stored(&harness).await;
        for ending in &record.endings {
            *endings.entry(*ending).or_default() += 1;
        }
    }
    harness.close().await.unwrap();
    endings
}

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().expect(name))
}

#[tokio::test]
async fn every_turn_ends_once_with_its_own_answer() {
    let test = runtime().await;
    let harness = test.start().await.unwrap();
    let records = converse(&harness, setting("CHAOS_SEED", 1), 4, 25, false).await;
    harness.close().await.unwrap();
    let endings = audit(&test, &records).await;
    for ending in ["completed", "cancelled", "dropped", "turn_failed"] {
        assert!(endings.contains_key(ending), "{endings:?}");
    }
}
