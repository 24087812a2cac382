//! What confined commands can and cannot do, on this kernel and as if on older ones.

use std::{
    fs,
    net::TcpListener,
    os::unix::{
        fs::{MetadataExt, symlink},
        net::UnixListener,
        process::CommandExt,
    },
    process::Command,
};

use crate::{bash::bash_with, replies, support::*};

const BARE: &str = "- {id: sandbox, config: {namespaces: false}}";
pub const FILE_DENIED: &str =
    "[sandbox: file access denied under workspace-write mode]\n[sandbox: escalation available";

/// Runs the test with and without namespaces, each with the newest Landlock and with that of Linux 5.19.
pub fn on_each_kernel(test: impl Fn(World)) {
    for config in ["", "maxLandlockAbi: 2", "namespaces: false", "namespaces: false, maxLandlockAbi: 2"] {
        println!("sandbox config: {{{config}}}");
        test(World::new().with_patch(&format!("- {{id: sandbox, config: {{{config}}}}}")));
    }
}

/// Runs a script on the host, in the workspace.
#[track_caller]
pub fn host(world: &World, script: &str) -> String {
    Run::of(Command::new("bash").args(["-ec", script]).env_clear().envs(&world.env).current_dir(&world.ws)).ok()
}

/// Whether this machine gives namespaces. Some containers and distributions do not.
pub fn has_namespaces() -> bool {
    World::new().dsh(&Model::new(vec![]), &["sandbox", "--", "sh", "-c", "echo $PPID"]).ok() == "1\n"
}

fn python(script: &str) -> Part {
    bash(&format!("python3 - <<'END'\nimport os, socket\n{script}\nEND"))
}

fn escalate(command: &str, to: &str) -> Part {
    bash_with(command, json!({"sandbox_permissions": to, "justification": "Needed."}))
}

#[test]
fn only_the_workspace_and_tmpdir_are_writable() {
    on_each_kernel(|world| {
        let file = world.put(world.outside.join("file"), "kept");
        let mode = file.metadata().unwrap().mode();
        symlink(&world.outside, world.ws.join("link")).unwrap();
        let results = world
            .tools([
                bash("mkdir d; echo a > d/a; chmod 700 d/a; mv d/a b; echo c > $TMPDIR/c; cat b $TMPDIR/c link/file"),
                bash("touch link/new; rm -f link/file; chmod 777 link/file; ln link/file hard && echo x > hard"),
                python(
                    "try: os.truncate('link/file', 0)\nexcept OSError: os.open('link/file', os.O_RDONLY | os.O_TRUNC)",
                ),
            ])
            .results();
        assert_eq!(results[0], "a\nc\nkept");
        results[1..].iter().for_each(|result| assert_contains(result, FILE_DENIED));
        assert_contains(&results[1], "--permission-mode danger-full-access");
        assert_eq!(world.outside.read_dir().unwrap().count(), 1);
        assert_eq!((world.read(&file), file.metadata().unwrap().mode()), ("kept".into(), mode));
    });
}

#[test]
fn commands_and_file_tools_share_tmpdir() {
    let write = Reply::later(|request| {
        call("write", json!({"file_path": format!("{}/x", request.results()[0].trim()), "content": "shared"}))
    });
    let outcome = World::under("/tmp").turn(replies![bash("echo $TMPDIR"), write, bash("cat $TMPDIR/x; touch here")]);
    assert_eq!(outcome.results()[2], "shared");
    assert!(!std::path::Path::new(outcome.results()[0].trim()).exists());
}

#[test]
fn a_missing_or_invalid_policy_means_read_only() {
    let patched = |row: &str| World::new().with_patch(&format!("- {{id: sandbox-policy, {row}}}"));
    let typo = World::new().with_env("DSH_PERMISSION_MODE", "danger");
    for world in [patched("config: {}"), patched("config: {mode: all}"), patched("disabled: true"), typo] {
        world.put(world.user.join(".ssh/key"), "DUMMY");
        let result = world.tools([bash("touch x; cat ~/.ssh/key; echo ran")]).results().remove(0);
        assert!(result.starts_with("ran\n") && !result.contains("DUMMY") && !world.ws.join("x").exists(), "{result}");
        assert_contains(result, "denied under read-only mode");
    }
}

#[test]
fn with_no_working_sandbox_the_command_is_refused() {
    for (row, cause) in [("config: {maxLandlockAbi: 0}", "no Landlock"), ("disabled: true", "no `sandbox` service")] {
        let world = World::new().with_patch(&format!("- {{id: sandbox, {row}}}"));
        let outcome = world.tools([bash("touch x")]);
        assert_eq!(outcome.codes(), ["error"]);
        assert_contains(&outcome.results()[0], cause);
        assert!(!world.ws.join("x").exists());
    }
}

#[test]
fn secrets_are_unreadable() {
    on_each_kernel(|world| {
        for secret in [
            world.user.join(".ssh/id"),
            world.user.join(".netrc"),
            world.home.join(".env"),
            world.outside.join("aws/id"),
        ] {
            world.put(secret, "X=DUMMY");
        }
        symlink(world.outside.join("aws"), world.user.join(".aws")).unwrap();
        symlink(world.user.join(".ssh"), world.user.join("keys")).unwrap();
        world.put(world.user.join(".gitconfig"), "# ordinary\n");
        let secrets = "~/.ssh/id ~/keys/id ~/.netrc $DSH_HOME/.env ../outside/aws/id $DSH_HOME/dshd/sessions/s/*";
        let result = world.tools([bash(&format!("cat ~/.gitconfig {secrets}"))]).results().remove(0);
        assert!(result.starts_with("# ordinary\n[stderr]\n"), "{result}");
        assert_eq!(result.matches("Permission denied").count(), 6, "{result}");
    });
}

#[test]
fn the_lists_of_paths_are_configurable() {
    let lists = "secrets: [~/private], readable: [~/.npmrc], writable: [~/cache], protected: [deploy.sh]";
    let world =
        World::new().with_patch(&format!("- {{id: sandbox-policy, config: {{mode: workspace-write, {lists}}}}}"));
    host(&world, "echo DUMMY > ~/private; echo registry > ~/.npmrc; mkdir ~/cache; echo old > deploy.sh");
    let result =
        world.tools([bash("cat ~/private ~/.npmrc; touch ~/cache/x; echo new > deploy.sh")]).results().remove(0);
    assert!(result.starts_with("registry\n[stderr]"), "{result}");
    assert!(world.user.join("cache/x").exists());
    assert_eq!(world.read("deploy.sh"), "old\n");
}

#[test]
fn secrets_stay_hidden_when_they_appear_or_are_replaced_in_mid_session() {
    on_each_kernel(|world| {
        world.put(world.user.join(".netrc"), "DUMMY");
        let user = world.user.clone();
        let change = Reply::later(move |_| {
            fs::write(user.join("new"), "DUMMY")
                .and_then(|()| fs::rename(user.join("new"), user.join(".netrc")))
                .unwrap();
            fs::write(user.join(".pgpass"), "DUMMY").unwrap();
            bash("cat ~/.netrc ~/.pgpass")
        });
        let result = world.turn(replies![bash("sleep 600 >/dev/null 2>&1 &"), change]).results().remove(1);
        assert_eq!(result.matches("Permission denied").count(), 2, "{result}");
    });
}

#[test]
fn a_workspace_that_is_the_home_directory_keeps_its_secrets_or_is_refused() {
    let at_home = |patch: &str| {
        let world = World::new();
        let (ws, home) = (world.ws.display().to_string(), world.ws.join(".dsh"));
        let world = world.with_env("HOME", ws).with_env("DSH_HOME", home.display());
        world.put(".dsh/cordis.patch.yml", patch);
        world.put(".config/gh/hosts.yml", "DUMMY");
        world.put(".bashrc", "# mine\n");
        let meddle = "mv .config c; mv .dsh d; cat {c,.config}/gh/*; echo x >> .bashrc; echo x > .profile; \
                      echo x >> .dsh/cordis.patch.yml; touch fine";
        let result = world.tools([bash(meddle)]).results().remove(0);
        assert!(!result.contains("DUMMY") && !world.ws.join(".profile").exists(), "{result}");
        assert_eq!([world.read(".bashrc"), world.read(".dsh/cordis.patch.yml")], ["# mine\n", patch]);
        (result, world.ws.join("fine").exists())
    };
    assert_eq!(at_home("[]").1, has_namespaces());
    assert_contains(at_home(BARE).0, "only user namespaces can hide it");
}

#[test]
fn a_patch_file_in_the_workspace_is_protected() {
    on_each_kernel(|world| {
        world.put("mine.yml", "[]");
        world.dsh(&Model::new(vec![]), &["sandbox", "--patch", "mine.yml", "--", "sh", "-c", "echo x > mine.yml"]);
        assert_eq!(world.read("mine.yml"), "[]");
    });
}

#[test]
fn the_hosts_sockets_are_out_of_reach_but_commands_reach_each_other() {
    on_each_kernel(|world| {
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let _unix = [&world.outside, &world.ws].map(|dir| UnixListener::bind(dir.join("host.sock")).unwrap());
        let port = tcp.local_addr().unwrap().port();
        let server = "tcp = socket.create_server(('127.0.0.1', 0)); unix = socket.socket(socket.AF_UNIX)\n\
                      unix.bind('own.sock'); unix.listen(); open('port', 'w').write(str(tcp.getsockname()[1]))\n\
                      if os.fork() == 0: os.closerange(0, 3); __import__('time').sleep(600)";
        let client = format!(
            "ports = [('127.0.0.1', port) for port in ({port}, int(open('port').read()))]\n\
             paths = ['../outside/host.sock', 'host.sock', 'own.sock']\n\
             print([socket.socket().connect_ex(to) == 0 for to in ports])\n\
             print([socket.socket(socket.AF_UNIX).connect_ex(to) == 0 for to in paths])"
        );
        assert_eq!(
            world.tools([python(server), python(&client)]).results()[1],
            "[False, True]\n[False, False, True]\n"
        );
    });
}

#[test]
fn a_command_cannot_drive_or_signal_the_daemon() {
    on_each_kernel(|world| {
        let script = "print(socket.socket(socket.AF_UNIX).connect_ex('d.sock') == 0)";
        let signal = "kill -0 $(cat pid) 2>/dev/null; echo $?; sleep 600 & kill $!; wait $! 2>/dev/null; echo $?";
        let model = Model::new(replies![python(script), bash(signal)]);
        let socket = world.ws.join("d.sock");
        let daemon = Process(
            world.command(DSHD, &model).env("DSH_LOG_LEVEL", "off").arg("--socket").arg(&socket).spawn().unwrap(),
        );
        world.put("pid", daemon.0.id().to_string());
        eventually("the daemon listens", || std::os::unix::net::UnixStream::connect(&socket).is_ok());
        let mut client = Client::on(std::os::unix::net::UnixStream::connect(&socket).unwrap());
        client.call("initialize", world.hello.clone());
        assert_eq!(client.turn("s", "Go on.").results(), ["False\n", "1\n143\n"]);
    });
}

#[test]
fn sessions_do_not_reach_each_others_servers() {
    on_each_kernel(|world| {
        let server = "s = socket.create_server(('127.0.0.1', 0)); open('port', 'w').write(str(s.getsockname()[1]))\n\
                      if os.fork() == 0: os.closerange(0, 3); __import__('time').sleep(600)";
        let reach = || bash("(exec 3<>/dev/tcp/127.0.0.1/$(cat port)) 2>/dev/null; echo $?");
        let model = Model::new(replies![python(server), text("Up."), reach(), text("No."), reach()]);
        let mut runtime = world.runtime(&model);
        let results = ["a", "b", "a"].map(|session| runtime.turn(session, "Go on.").results().remove(0));
        assert_eq!(results, ["(no output)", "1\n", "0\n"]);
    });
}

#[test]
fn a_flag_opens_the_network() {
    on_each_kernel(|world| {
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = format!("exec 3<>/dev/tcp/127.0.0.1/{} && echo reached", server.local_addr().unwrap().port());
        let closed = world.tools([bash(&connect)]).results().remove(0);
        assert_contains(&closed, "[sandbox: network access denied under workspace-write mode]");
        assert_contains(&closed, "--allow-network");
        assert_eq!(world.with_env("DSH_NETWORK", "allow").tools([bash(&connect)]).results(), ["reached\n"]);
    });
}

#[test]
fn an_approval_opens_the_network_once_or_for_the_session() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let connect = format!("(exec 3<>/dev/tcp/127.0.0.1/{}) 2>/dev/null; echo $?", server.local_addr().unwrap().port());
    let (ask, plain) = (|| escalate(&connect, "network"), || bash(&connect));
    let (world, model) = (World::new().with_approvals(), Model::new(replies![ask(), plain(), ask(), ask(), plain()]));
    let mut runtime = world.runtime(&model);
    runtime.prompt("s", "Go on.");
    for outcome in ["allowed-once", "rejected", "allowed-for-session"] {
        let asked = runtime.until_event("approval/asked").last("approval/asked");
        assert_eq!([&asked["reason"], &asked["command"]], ["escalate sandbox to network: Needed.", &connect]);
        runtime.call("approval/respond", json!({"sessionId": "s", "approvalId": asked["id"], "outcome": outcome}));
    }
    runtime.until_idle("s");
    let mut results = model.last().results();
    assert_contains(results.remove(2), "rejected");
    assert_eq!(results, ["0\n", "1\n", "0\n", "0\n"]);
}

#[test]
fn asking_for_the_current_mode_is_no_escalation_and_more_needs_an_approver() {
    let world = World::new();
    let same = bash_with("touch x", json!({"sandbox_permissions": "workspace-write"}));
    let outcome = world.tools([same, escalate("touch ../outside/x", "danger-full-access")]);
    assert_eq!(outcome.codes(), ["", "APPROVAL_UNAVAILABLE"]);
    assert_eq!(outcome.events("approval/asked").len(), 1);
    assert_contains(&outcome.results()[1], "--permission-mode danger-full-access");
    assert!(world.ws.join("x").exists() && !world.outside.join("x").exists());
}

#[test]
fn ordinary_programs_work() {
    on_each_kernel(|world| {
        let script = "import multiprocessing, subprocess, tempfile\n\
                      multiprocessing.Lock(); tempfile.TemporaryFile()\n\
                      subprocess.run('touch a; tar cf t a; rm a; tar xf t; cat <(echo ok) > /dev/stdout', shell=True, executable='bash')";
        assert_eq!(world.tools([python(script)]).results(), ["ok\n"]);
    });
}

#[test]
fn an_ordinary_user_is_confined_alike() {
    on_each_kernel(|world| {
        world.put(world.user.join(".ssh/id"), "DUMMY");
        let (model, program) = (Model::new(vec![]), world.root.join("dshd"));
        fs::hard_link(DSHD, &program).or_else(|_| fs::copy(DSHD, &program).map(drop)).unwrap();
        let mut command = world.command(&program, &model);
        if nix::unistd::geteuid().is_root() {
            host(&world, "chown -R 65534:65534 . ../home ../user ../outside; chmod 755 ..");
            command.uid(65534).gid(65534);
        }
        let script = "cat ~/.ssh/id; touch ../outside/x; touch y && echo wrote";
        assert_eq!(Run::of(command.args(["--sandbox", "--", "sh", "-c", script])).ok(), "wrote\n");
        assert!(!world.outside.join("x").exists());
    });
}

#[test]
fn dsh_sandbox_passes_streams_and_status_through() {
    let (world, model) = (World::new(), Model::new(vec![]));
    let input = fs::File::open(world.put("input", "in\n")).unwrap();
    let run = Run::of(
        world.command(DSH, &model).args(["sandbox", "--", "sh", "-c", "cat; echo err >&2; exit 7"]).stdin(input),
    );
    assert_eq!((run.code, &*run.stdout, &*run.stderr), (Some(7), "in\n", "err\n"));
    assert_eq!(world.dsh(&model, &["sandbox", "--permission-mode", "read-only", "--", "touch", "x"]).code, Some(1));
    assert_contains(world.dsh(&model, &["sandbox", "--", "no-such-program"]).stderr, "cannot find `no-such-program`");
}

#[test]
fn doctor_says_what_the_sandbox_comes_to() {
    let doctor = |patch: &str| World::new().with_patch(patch).dsh(&Model::new(vec![]), &["doctor"]).stdout;
    assert_contains(doctor("[]"), "workspace-write, network closed; Landlock ABI ");
    assert_contains(doctor(BARE), "no namespaces (turned off)");
    assert_contains(doctor("- {id: sandbox, config: {maxLandlockAbi: 0}}"), "commands will be refused");
}
