//! One suite for every place where a session's files and commands can be: here, behind ssh, and in an E2B sandbox.

use std::{any::Any, io::Cursor, os::unix::fs::symlink, path::Path};

use crate::{
    files::{edit, read, write},
    processes::{about_job, background},
    replies,
    search::{glob_in, grep_in},
    subagents::{delegate, in_order, until_settled},
    support::*,
};

/// The daemon runs in `near`. The files are in `far`, which for the local providers is the same place.
pub struct Site {
    /// The server, which goes before the directories that it uses.
    _server: Box<dyn Any>,
    pub near: World,
    far: Option<World>,
    pub config: Value,
}

impl Site {
    fn local() -> Self {
        Self { _server: Box::new(()), near: World::new(), far: None, config: json!({}) }
    }

    pub fn ssh() -> Self {
        let far = World::new();
        let sshd = far.sshd();
        let config = json!({"ssh": "far", "args": ["-F", sshd.config], "workspace": far.ws});
        Self { _server: Box::new(sshd), near: World::new(), far: Some(far), config }
    }

    /// With the worker in the template, since a debug build takes long to send.
    pub fn e2b() -> Self {
        let far = World::new();
        let (fake, config) = (far.fake_e2b(), json!({"e2b": {}, "program": DSHD, "workspace": far.ws}));
        Self { near: World::new().with_e2b(&fake), _server: Box::new(fake), far: Some(far), config }
    }

    pub fn far(&self) -> &World {
        self.far.as_ref().unwrap_or(&self.near)
    }

    pub fn fake(&self) -> &FakeE2b {
        self._server.downcast_ref().unwrap()
    }

    /// Writes the patch: the one row, and `more`.
    pub fn with(&self, more: &str) -> &World {
        let patch = format!("- {}\n{more}", json!({"id": "remote", "config": self.config}));
        self.near.put(self.near.home.join("cordis.patch.yml"), patch);
        &self.near
    }

    /// The results, with what differs from run to run made alike.
    fn results(&self, seen: &Seen) -> Vec<String> {
        assert!(
            self.far.is_none() || self.near.ws.read_dir().unwrap().next().is_none(),
            "it worked on the wrong machine"
        );
        seen.results().iter().map(|text| text.replace(self.far().root.to_str().unwrap(), "")).collect()
    }
}

macro_rules! contract {
    ($($name:ident),* $(,)?) => {
        contract!(@site local $($name)*);
        contract!(@site ssh $($name)*);
        contract!(@site e2b $($name)*);
    };
    (@site $site:ident $($name:ident)*) => {
        mod $site {
            $(#[test] fn $name() { super::$name(&super::Site::$site()) })*
        }
    };
}

contract![
    tools_give_the_results_and_errors_that_they_give_here,
    the_policy_holds_with_that_machines_home_and_secrets,
    with_no_working_sandbox_a_command_is_refused,
    long_output_is_kept_where_the_tools_can_read_it,
    a_job_runs_beside_other_calls_and_ends_with_its_session,
    a_cancel_ends_the_command_and_keeps_its_output,
    terminals_and_the_persistent_shell_take_input,
    a_language_server_runs_beside_the_files,
    the_prompt_has_the_projects_files_and_the_users_own,
    hooks_and_subagents_work_on_the_same_files,
];

/// A command that leaves a process behind, and whether that process still runs.
pub fn lingering() -> (String, impl Fn() -> bool) {
    let seconds = format!("600.{}", fastrand::u32(..));
    let line = format!("sleep\0{seconds}\0").into_bytes();
    let is_running = move || {
        let mut all = Path::new("/proc").read_dir().unwrap().flatten();
        all.any(|process| std::fs::read(process.path().join("cmdline")).is_ok_and(|its| its == line))
    };
    (format!("sleep {seconds}"), is_running)
}

fn tools_give_the_results_and_errors_that_they_give_here(site: &Site) {
    let run = |site: &Site| {
        let far = site.far();
        far.put("src/a.rs", "fn one() {}\r\nfn two() {}\r\n");
        far.put("latin.txt", b"caf\xe9\n");
        far.put("blob", b"\0\x01\x02");
        far.put(".gitignore", "ignored\n");
        far.put("ignored/b.rs", "fn one() {}");
        far.put(far.user.join("notes"), "at home\n");
        let outcome = site.with("").tools([
            edit("src/a.rs", "one", "1"),
            read("src/a.rs"),
            edit("src/a.rs", "fn", "x"),
            edit("src/a.rs", "three", "3"),
            edit("src/a.rs", "two", "2"),
            write("new/dir/ü 'x'.txt", "🙂\n"),
            read("latin.txt"),
            read("blob"),
            read("missing"),
            read("src"),
            read("~/notes"),
            glob_in("*.txt", "new"),
            grep_in("fn \\w+", "."),
            grep_in("(", "."),
            bash("printf 'out\\xff'; echo err >&2; exit 3"),
            bash("kill -TERM $$"),
            bash("echo changed >> src/a.rs; cat new/dir/*"),
            edit("src/a.rs", "one", "1"),
            call("bash", json!({"command": "true", "description": "x", "workdir": "missing"})),
            call("working_directory", json!({"cd": "src"})),
            bash("pwd; ls"),
            call("working_directory", json!({"cd": "missing"})),
        ]);
        assert_eq!(far.read("src/a.rs"), "fn one() {}\r\nfn 2() {}\r\nchanged\n");
        (site.results(&outcome), outcome.codes())
    };
    let (results, codes) = run(site);
    let failures: Vec<_> =
        codes.iter().filter(|code| !code.is_empty()).map(|it| it.trim_start_matches("FS_")).collect();
    let expected = "NOT_OBSERVED AMBIGUOUS_EDIT EDIT_NOT_FOUND NOT_TEXT NOT_FOUND NOT_REGULAR_FILE \
                    SEARCH_INVALID_PATTERN STALE_VERSION error error";
    assert_eq!(failures.join(" "), expected, "{results:#?}");
    assert_contains(&results[10], "1: at home");
    assert_eq!((&*results[14], &*results[20]), ("out\u{fffd}\n[stderr]\nerr\n[exit code: 3]", "/ws/src\na.rs\n"));
    assert_eq!((results, codes), run(&Site::local()));
}

fn the_policy_holds_with_that_machines_home_and_secrets(site: &Site) {
    let far = site.far();
    for secret in [far.user.join(".ssh/id"), far.user.join("diary"), far.home.join(".env")] {
        far.put(secret, "X=DUMMY");
    }
    far.put(far.user.join("cache/kept"), "");
    symlink(far.user.join(".ssh/id"), far.ws.join("link")).unwrap();
    let lists = json!({"mode": "workspace-write", "secrets": ["~/diary"], "writable": ["~/cache"]});
    let outside = far.outside.join("x");
    let escalated = json!({"file_path": outside, "content": "x", "sandbox_permissions": "danger-full-access", "justification": "Why not."});
    let outcome = site.with(&format!("- {}", json!({"id": "sandbox-policy", "config": lists}))).tools([
        read("link"),
        read("~/diary"),
        write(&outside, "x"),
        call("write", escalated),
        bash(&format!("cat link ~/diary {}/.env; touch {} ~/cache/new", far.home.display(), outside.display())),
        bash("git init -q . && echo made"),
        write(".git/hooks/pre-commit", "x"),
    ]);
    let denied = "FS_SANDBOX_DENIED";
    assert_eq!(
        outcome.codes(),
        [denied, denied, denied, "APPROVAL_UNAVAILABLE", "", "", denied],
        "{:#?}",
        outcome.results()
    );
    assert_contains(&outcome.results()[4], "[sandbox: file access denied under workspace-write mode]");
    assert!(!outcome.results().concat().contains("DUMMY") && !outside.exists() && far.user.join("cache/new").exists());
}

fn with_no_working_sandbox_a_command_is_refused(site: &Site) {
    let outcome = site.with("- {id: sandbox, config: {maxLandlockAbi: 0}}").tools([bash("touch x")]);
    assert_contains(&outcome.results()[0], "the command was not run, because it cannot be confined");
    assert!(!site.far().ws.join("x").exists());
}

fn long_output_is_kept_where_the_tools_can_read_it(site: &Site) {
    let path_after = |marker: &'static str, then: fn(&str) -> Part| {
        Reply::later(move |request| {
            let result = request.results().pop().unwrap();
            then(result.rsplit_once(marker).expect(&result).1.split([']', ')', ' ', '\n']).next().unwrap())
        })
    };
    let outcome = site.with("- {id: bash-sandbox, config: {maxOutputBytes: 100}}").turn(replies![
        bash("seq 300000 | tee numbers; echo mine > $TMPDIR/mine"),
        path_after("full output: ", |path| bash(&format!("cmp {path} numbers && cat $TMPDIR/mine"))),
        grep_in("^1...$", "numbers"),
        path_after("stored at: ", |path| grep_in("1999", path)),
    ]);
    let results = site.results(&outcome);
    assert_contains(&results[0], "299999\n300000\n[output truncated");
    assert_eq!(results[1], "mine\n");
    assert_contains(&results[3], "Line 1999: 1999");
}

fn a_job_runs_beside_other_calls_and_ends_with_its_session(site: &Site) {
    let ((job, job_runs), (orphan, orphan_runs)) = (lingering(), lingering());
    let slow = json!({"command": "echo early; read < go; seq 400000; exit 3", "description": "x", "timeoutMs": 1500});
    let model = Model::new(replies![
        bash(&format!("mkfifo go; setsid {orphan} >/dev/null 2>&1 &")),
        background(&job),
        call("bash", slow),
        write("a", "x"),
        bash("(sleep 0.5; echo > go) >/dev/null 2>&1 &"),
        about_job("job_output", true),
    ]);
    let mut runtime = site.with("").runtime(&model);
    let results = site.results(&runtime.turn("s", "Go on."));
    assert!(results[2].starts_with("early\n[still running after 1500ms"), "{results:?}");
    assert!(results[5].ends_with("399999\n400000\n[status: completed, exit code: 3]"), "{:.200}", results[5]);
    assert!(job_runs() && orphan_runs());
    runtime.call("session/close", json!({"sessionId": "s"}));
    eventually("its processes have ended", || !job_runs() && !orphan_runs());
}

fn a_cancel_ends_the_command_and_keeps_its_output(site: &Site) {
    let (command, is_running) = lingering();
    let model = Model::new(replies![bash(&format!("echo so far; {command}; true")), bash("echo again")]);
    let mut runtime = site.with("").runtime(&model);
    runtime.prompt("s", "Go on.");
    eventually("the command runs", &is_running);
    runtime.call("session/cancel", json!({"sessionId": "s"}));
    assert_contains(&runtime.until_idle("s").results()[0], "so far\n[cancelled]");
    assert_eq!((is_running(), runtime.turn("s", "Go on.").results()), (false, vec!["again\n".into()]));
}

fn terminals_and_the_persistent_shell_take_input(site: &Site) {
    let on = |tool: &str, mut arguments: Value| {
        arguments["sessionId"] = json!("pty-1");
        call(&format!("terminal_{tool}"), arguments)
    };
    let outcome = site.with("- {id: tool-terminal, disabled: false}").tools([
        on("open", json!({"type": "shell"})),
        on("send", json!({"text": "test -t 0 && echo $PWD-$((6*7))"})),
        on("send", json!({"text": "sleep 600"})),
        on("signal", json!({"signal": "SIGINT"})),
        on("send", json!({"text": "echo after-$((6*7))"})),
        on("read", json!({"count": 100})),
        on("close", json!({})),
    ]);
    let screen = site.results(&outcome).remove(5);
    assert!(screen.contains("/ws-42\n") && screen.contains("after-42\n"), "{screen}");

    let long = format!("printf %s {} | wc -c; echo $A ${{PWD##*/}}", "x".repeat(700_000));
    let model =
        Model::new(["A=kept; mkdir d; cd d", &long].map(|it| call("bash", json!({"command": it})).into()).into());
    let mut dsh = site.with("").command(DSH, &model);
    let seen = Runtime::start(dsh.args(["--profile", "sdk-minimal"]), &site.near.hello).turn("s", "Go on.");
    assert_eq!(site.results(&seen)[1], "700000\nkept d\n[Command finished with exit code 0]");
}

fn a_language_server_runs_beside_the_files(site: &Site) {
    let (command, env) =
        (counterpart("pyright/node_modules/.bin/pyright-langserver"), json!({"PATH": std::env::var("PATH").unwrap()}));
    let server = json!({"command": command, "args": ["--stdio"], "env": env, "extensionToLanguage": {".py": "python"}});
    let rows = json!([{"id": "lsp-stdio", "name": "lsp-stdio", "config": {"servers": {"py": server}}}, {"id": "tool-lsp", "name": "tool-lsp"}]);
    site.far().put("shapes.py", "\ndef area(side: int) -> int:\n    return side * side\n");
    site.far().put("main.py", "from shapes import area\nprint(area(2))\n");
    let ask = json!({"operation": "goToDefinition", "file_path": "main.py", "line": 2, "character": 8});
    let outcome = site.with(&format!("- {}", json!({"insert": rows}))).tools([call("lsp", ask)]);
    assert_eq!(site.results(&outcome), ["shapes.py:2:5"]);
}

fn the_prompt_has_the_projects_files_and_the_users_own(site: &Site) {
    let (near, far, mut picture) = (&site.near, site.far(), Cursor::new(Vec::new()));
    image::RgbImage::new(3, 2).write_to(&mut picture, image::ImageFormat::Png).unwrap();
    far.put("p.png", picture.into_inner());
    far.put("named.txt", "NAMED-FILE");
    far.put("AGENTS.md", "PROJECT-RULE");
    far.put(".agents/skills/build/SKILL.md", "---\ndescription: PROJECT-SKILL\n---\nBuild.");
    near.put(near.home.join("AGENTS.md"), "USER-RULE");
    near.put(near.home.join("skills/mine/SKILL.md"), "---\ndescription: USER-SKILL\n---\nMine.");
    let model = Model::new(replies![call("read_image", json!({"file_path": "p.png"}))]);
    assert_eq!(site.with("").runtime(&model).turn("s", "Look at @named.txt").codes(), [""]);
    let body = model.last().body;
    for part in ["NAMED-FILE", "PROJECT-RULE", "PROJECT-SKILL", "USER-RULE", "USER-SKILL", "image/png"] {
        assert_contains(&body, part);
    }
    assert_contains(&body, &format!("you can write in {}", far.ws.display()));
    assert!(site.far.is_none() || !body.contains(near.ws.to_str().unwrap()));
}

fn hooks_and_subagents_work_on_the_same_files(site: &Site) {
    let hook =
        json!({"matcher": "Write", "hooks": [{"type": "command", "command": "cat > $CLAUDE_PROJECT_DIR/input"}]});
    site.near.put(site.near.user.join(".claude/settings.json"), json!({"hooks": {"PreToolUse": [hook]}}).to_string());
    let model = in_order(
        replies![bash("echo one > $TMPDIR/t"), delegate("subagent")],
        replies![write("a", "x"), bash("cat $TMPDIR/t >> a")],
    );
    let mut runtime = site.with("- {id: hooks-claude-code, disabled: false}").runtime(&model);
    runtime.prompt("s", "Go on.");
    site.results(&until_settled(&mut runtime));
    let input: Value = serde_json::from_str(&site.far().read("input")).unwrap();
    assert_eq!((site.far().read("a"), &input["cwd"]), ("xone\n".into(), &json!(site.far().ws)));
}
