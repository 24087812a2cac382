//! Stays with a program until it ends, is cancelled or runs out of time.

use std::time::Duration;

use dshd_seams::CancellationToken;
use dshd_seams::shell::{Left, Ran};
use dshd_seams::subprocess::{Child, Limits};

use super::capture::Capture;
use super::temp;

/// How long to wait, once the program has ended, for a stream that a background process holds open.
const LAST_WORDS: Duration = Duration::from_millis(100);

#[expect(clippy::result_large_err, reason = "`Ran` is nearly as large, so a box would save nothing")]
pub async fn attend(child: Child, limits: Limits, cancel: &CancellationToken) -> Result<Ran, Left> {
    let (Child { stdout, stderr, process, .. }, Limits { timeout, may_leave, max_output_bytes, spill_dir }) =
        (child, limits);
    let spill_dir = || spill_dir.clone().filter(|dir| temp::create(dir).is_ok());
    let (mut stdout, mut stderr) = (Capture::new(stdout, max_output_bytes), Capture::new(stderr, max_output_bytes));
    let (mut timed_out, mut cancelled) = (false, false);
    let exit = {
        let mut reading = std::pin::pin!(async { tokio::join!(stdout.read(&spill_dir), stderr.read(&spill_dir)) });
        let mut deadline = std::pin::pin!(tokio::time::sleep(timeout));
        let (mut ending, mut closed) = (process.wait(), false);
        let exit = loop {
            tokio::select! {
                biased;
                exit = &mut ending => break Some(exit),
                () = cancel.cancelled(), if !timed_out && !cancelled => cancelled = true,
                () = &mut deadline, if !timed_out && !cancelled => timed_out = true,
                _ = &mut reading, if !closed => {
                    closed = true;
                    continue;
                }
            }
            if timed_out && may_leave {
                break None;
            }
            process.stop();
        };
        if !closed && exit.is_some() {
            let _ = tokio::time::timeout(LAST_WORDS, reading).await;
        }
        exit
    };
    let Some(exit) = exit else {
        let child = Child { stdin: None, stdout: stdout.stream.take(), stderr: stderr.stream.take(), process };
        return Err(Left { stdout: stdout.finish(&spill_dir), stderr: stderr.finish(&spill_dir), timeout, child });
    };
    let (stdout, stderr) = (stdout.finish(&spill_dir), stderr.finish(&spill_dir));
    Ok(Ran { stdout, stderr, exit, timeout, timed_out, cancelled })
}
