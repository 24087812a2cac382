//! Runs a program for the daemon, and connects its streams to the link.

use std::{sync::Arc, time::Duration};

use dshd_kernel::Fault;
use dshd_seams::{
    CancellationToken,
    shell::{Captured, Left},
    subprocess::{Child, Command, Confinement, Limits, SpawnError, Subprocess},
};

use super::{Orders, Worker, mount};
use crate::{
    link::{Kind, Link},
    wire::{News, Order, Start, Started, stream},
};

/// The exit waits this long for the end of the output, so that it does not overtake it.
const LAST_WORDS: Duration = Duration::from_millis(100);

struct Presence(Arc<Link>, u64);

impl Drop for Presence {
    fn drop(&mut self) {
        let _ = self.0.send(Kind::Note, self.1, &News::Vacant);
    }
}

impl Worker {
    pub(super) async fn start(&self, id: u64, start: Start, mut orders: Orders) -> Result<(), Fault> {
        let presence = Box::new(Presence(self.link.clone(), id));
        let Start { session, argv, cwd, env, streams, terms, namespaces, max_landlock_abi, limits } = start;
        let (subprocess, policy, (named, own)) = (self.subprocess(session).await?, self.policy(terms)?, self.env()?);
        let mut command = Command { streams, presence: Some(presence), ..Command::new(&self.ctx, argv, cwd, own) };
        command.env.extend(named.clone().into_iter().chain(env));
        let stop = CancellationToken::new();
        let started = async {
            let mut command = command.under(&policy, &self.ctx)?;
            command.confinement = command.confinement.map(|it| Confinement { namespaces, max_landlock_abi, ..it });
            let Some(limits) = limits else {
                return Ok(Err((subprocess.spawn(None, command).await?, Default::default())));
            };
            let mut run = subprocess.run(None, command, Limits { spill_dir: policy.temp.clone(), ..limits }, &stop);
            let ran = tokio::select! {
                biased;
                ran = &mut run => ran,
                _ = orders.recv() => {
                    stop.cancel();
                    run.await
                }
            };
            Ok(ran?.map_err(|Left { child, stdout, stderr, .. }| (child, [stdout, stderr])))
        };
        match started.await {
            Ok(Ok(ran)) => self.reply(id, Ok::<_, SpawnError>(Started::Ran(ran))),
            Ok(Err((child, so_far))) => self.attend(id, child, so_far, orders).await,
            Err(error) => self.reply(id, Err::<Started, SpawnError>(error)),
        }
    }

    async fn attend(&self, id: u64, child: Child, so_far: [Captured; 2], mut orders: Orders) -> Result<(), Fault> {
        let Child { stdin, stdout, stderr, process } = child;
        let open = [stdin.is_some(), stdout.is_some(), stderr.is_some()];
        let input = stdin.map(|stdin| (self.link.expect(stream(id, 0)).open(), stdin));
        self.reply(id, Ok::<_, SpawnError>(Started::Running { open, so_far }))?;
        let outputs = [(1, stdout), (2, stderr)].into_iter();
        let outputs: Vec<_> =
            outputs.filter_map(|(at, output)| Some(self.link.export(stream(id, at), output?))).collect();
        let feed = async {
            if let Some((mut input, mut stdin)) = input {
                let _ = tokio::io::copy(&mut input, &mut stdin).await;
            }
        };
        let obey = async {
            while let Some(order) = orders.recv().await {
                match order {
                    Order::Signal(signal) => process.signal(signal),
                    Order::Resize(rows, columns) => drop(process.resize(rows, columns)),
                    Order::Stop | Order::Leave(_) => process.stop(),
                }
            }
        };
        let exit = tokio::select! {
            exit = process.wait() => exit,
            _ = async { tokio::join!(feed, obey) } => process.wait().await,
        };
        let _ = tokio::time::timeout(LAST_WORDS, futures_util::future::join_all(outputs)).await;
        Ok(self.link.send(Kind::Note, id, &News::Exited(exit))?)
    }

    async fn subprocess(&self, session: String) -> Result<Arc<dyn Subprocess>, Fault> {
        let scope = self.sessions.lock().entry(session).or_default().clone();
        let create = || async {
            let (scope, _) = self.ctx.scope("session")?;
            mount(&scope, &self.providers).await.map(|()| scope)
        };
        Ok(scope.get_or_try_init(create).await?.get().ok_or("no plugin provides `subprocess`")?)
    }
}
