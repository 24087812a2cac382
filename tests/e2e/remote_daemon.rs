//! `dsh --remote`: our clients on one machine, and the daemon on another behind a real sshd.

use std::{fs, io::Write, net::TcpStream};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    browser::{UPGRADE, Web},
    editor::Editor,
    replies,
    support::*,
};

struct Pair {
    near: World,
    far: World,
    /// `far:WORKSPACE`.
    target: String,
    model: Model,
    /// What the clients' own environment points at, which must hear nothing.
    unused: Model,
    daemon: Daemon,
    _sshd: Sshd,
}

impl Pair {
    fn new(model: Model) -> Self {
        let mut far = World::new().with_env("WHERE", "far").with_env("DEEPSEEK_API_KEY", "sk-far");
        far.ws = far.ws.join("it's $HOME");
        fs::create_dir(&far.ws).unwrap();
        far.put(far.user.join(".bashrc"), "printf 'Welcome.\\nNo newline'");
        let (sshd, daemon) = (far.sshd(), far.daemon(&model));
        let near = World::new().with_env("DSH_SSH_COMMAND", format!("ssh -F {}", sshd.config.display()));
        let (near, target) = (near.with_env("WHERE", "near"), format!("far:{}", far.ws.display()));
        Self { near, far, target, model, unused: Model::new(Vec::new()), daemon, _sshd: sshd }
    }

    fn dsh(&self, args: &[&str]) -> Run {
        self.near.dsh(&self.unused, &[&["--remote", &self.target], args].concat())
    }

    fn place(&self) -> String {
        format!("far {}\n", self.far.ws.display())
    }
}

const WHERE: &str = "echo $WHERE $PWD";

#[test]
fn a_task_runs_in_the_far_directory_with_the_far_environment_and_our_flags() {
    let pair = Pair::new(Model::new(replies![bash(WHERE), bash("touch x"), text("Over there.")]));
    let lines = pair.dsh(&["headless", "--json", "--permission-mode", "read-only", "Go on."]).json_lines();
    let results = pair.model.last().results();
    assert_eq!((&results[0], &lines[0]["cwd"]), (&pair.place(), &json!(pair.far.ws)));
    assert_contains(&results[1], "denied under read-only mode");
    assert_contains(format!("{:?}", pair.model.last().headers), "sk-far");
    assert!(pair.unused.requests().is_empty() && !pair.near.home.join("dshd").exists());

    let id = lines[0]["sessionId"].as_str().unwrap();
    assert_contains(pair.dsh(&["sessions", "list", "--cwd", "."]).ok(), id);
    assert_contains(pair.dsh(&["sessions", "show", id]).ok(), "Over there.");
    assert_contains(pair.dsh(&["log", "cat", id]).ok(), "turn/end");
}

#[test]
fn usage_diff_and_rewind_are_about_the_far_machine_and_a_batch_is_refused() {
    let pair = Pair::new(Model::new(replies![bash("echo new > a")]));
    let ours = [&pair.near, &pair.far].map(|world| world.put("a", "old\n"))[0].clone();
    let started = pair.dsh(&["headless", "--json", "Go on."]).json_lines().remove(0);
    let id = started["sessionId"].as_str().unwrap();
    assert_contains(pair.dsh(&["usage", "--by", "model"]).ok(), "deepseek-flash");
    assert_contains(pair.dsh(&["diff", id]).ok(), "-old\n+new\n");
    pair.near.put(&ours, "new\n");
    pair.dsh(&["rewind", id, "--files", "--apply"]).ok();
    assert_eq!([pair.far.read("a"), pair.near.read(ours)], ["old\n", "new\n"]);

    pair.near.put("tasks.jsonl", r#"{"id": "a", "prompt": "Go on."}"#);
    assert_contains(pair.dsh(&["batch", "tasks.jsonl"]).stderr, "run it in `ssh far`");
    assert!(pair.unused.requests().is_empty());
}

#[test]
fn an_sdk_gets_there_by_the_variable_and_its_environment_stays_here() {
    for command in ["connect", "sdk"] {
        let pair = Pair::new(Model::new(replies![bash(WHERE), bash(WHERE)]));
        let mut dsh = pair.near.command(DSH, &pair.unused);
        let (cwd, env) = (&pair.near.ws, pair.near.env_for(&pair.unused));
        let mut client =
            Runtime::start(dsh.env("DSH_REMOTE", &pair.target).arg(command), &json!({"cwd": cwd, "env": env}));
        client.call("session/create", json!({"sessionId": "s", "env": env}));
        assert_eq!(client.turn("s", "Go on.").results()[0], pair.place());
        assert!(client.stop().success() && pair.unused.requests().is_empty());
    }
}

#[test]
fn an_editor_works_on_the_far_daemon() {
    let mut pair = Pair::new(Model::new(replies![bash(WHERE)]));
    pair.near.env.insert("DSH_REMOTE".into(), pair.target.clone());
    let mut editor = Editor::start(&pair.near, &pair.unused, json!({}));
    let id = editor.open(&pair.near);
    let ended = editor.call("session/prompt", json!({"sessionId": id, "prompt": [{"type": "text", "text": "Go on."}]}));
    assert_eq!((&ended["stopReason"], pair.model.last().results()), (&json!("end_turn"), vec![pair.place()]));
}

#[test]
fn the_terminal_attaches_and_comes_back_after_its_link_is_cut() {
    let pair = Pair::new(Model::with(|request| match request.body.as_str() {
        "{}" => Reply::error(400, "empty"),
        body => text(if body.contains("Again.") { "Still here." } else { "Hello from afar." }).into(),
    }));
    let terminal = pair.near.terminal(&pair.unused, &["--remote", &pair.target]);
    terminal.shows("on far");
    terminal.enter("Go on.");
    terminal.shows("Hello from afar.");
    let shell = terminal.tmux(&["display-message", "-p", "#{pane_pid}"]).trim().parse().unwrap();
    kill(Pid::from_raw(descendants(shell, "ssh")[0] as i32), Signal::SIGKILL).unwrap();
    terminal.enter("Again.");
    terminal.shows("Still here.");
    assert_eq!(pair.daemon.client().call("session/list", json!({}))["sessions"].as_array().unwrap().len(), 1);
}

#[test]
fn the_page_is_served_here_and_works_there() {
    let pair = Pair::new(Model::new(replies![bash(WHERE)]));
    let web = Web::start(&pair.near, &pair.unused, &["--remote", &pair.target, "--no-open"]);
    let mut socket = TcpStream::connect(&web.host).unwrap();
    write!(socket, "GET /?token={} HTTP/1.1\r\nHost: {}\r\n{UPGRADE}\r\n", web.token, web.host).unwrap();
    socket.peek(&mut [0]).unwrap();
    for (id, (method, params)) in [("initialize", json!({})), ("session/prompt", prompt("s", "."))].iter().enumerate() {
        let text = json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).to_string();
        // A short text frame, with a mask of zeros.
        assert!(text.len() < 126);
        socket.write_all(&[&[0x81, 0x80 | text.len() as u8, 0, 0, 0, 0], text.as_bytes()].concat()).unwrap();
    }
    eventually("the command has run", || pair.model.requests().len() == 2);
    assert_eq!(pair.model.last().results(), [pair.place()]);
}

#[test]
fn what_cannot_be_reached_says_why() {
    let pair = Pair::new(Model::new(Vec::new()));
    let failure = |target: &str, command: &str| {
        let run = pair.near.dsh(&pair.unused, &[&format!("--remote={target}"), command, "list"]);
        assert_eq!(run.code, Some(1), "{run:?}");
        run.stderr
    };
    assert_contains(failure("far:/no/such/place", "sessions"), "/no/such/place");
    let trap = pair.near.ws.join("ran");
    assert_contains(
        failure(&format!("-oProxyCommand=touch {}", trap.display()), "sessions"),
        "cannot reach the daemon",
    );
    assert!(!trap.exists());
    assert_contains(pair.dsh(&["daemon", "stop"]).stderr, "run it in `ssh far`");
}

#[test]
fn upstreams_sdk_gets_there_too_and_ssh_starts_the_daemon() {
    struct Stop<'a>(&'a World, &'a Model);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.dsh(self.1, &["daemon", "stop"]);
        }
    }
    let (model, unused) = (Model::new(replies![bash(WHERE), text("Over there.")]), Model::new(Vec::new()));
    let far = World::new().with_env("WHERE", "far").with_env("DEEPSEEK_BASE_URL", &model.url);
    let (sshd, _stop) = (far.sshd(), Stop(&far, &model));
    let near = World::new().with_env("DSH_SSH_COMMAND", format!("ssh -F {}", sshd.config.display()));
    let body = "print(harness.run('Go on.').final_response)";
    assert_eq!(crate::upstream::python(&near.with_env("DSH_REMOTE", "far"), &unused, Some(DSH), body), "Over there.\n");
    assert_eq!(model.last().results(), [format!("far {}\n", far.user.display())]);
}
