//! Steers one turn and cancels another. Gates hold the scripted model in mid-reply.

use dshkit::DeepSeekHarness;
use dshkit_testing::{Gate, Response, Script, TestRuntime};

#[tokio::main]
async fn main() -> dshkit::Result<()> {
    let (greeting, essay) = (Gate::new(), Gate::new());
    let script = Script::sequence([
        Response::text("Hello.").then_wait(&greeting),
        Response::text("Bonjour."),
        Response::text("Chapter one.").then_wait(&essay),
    ]);
    let test = TestRuntime::new(script).await?;
    let harness = DeepSeekHarness::start(test.config()).await?;
    let session = harness.start_session(None);

    let mut turn = session.send("Greet me.").start();
    greeting.reached().await;
    turn.steer("In French, please.").await?;
    greeting.open();
    println!("steered: {}", turn.await?.text);

    let turn = session.send("Write a long essay.");
    let handle = turn.handle();
    tokio::spawn(async move {
        essay.reached().await;
        handle.cancel();
    });
    println!("stopped: {}", turn.await.expect_err("it was cancelled"));
    harness.close().await
}
