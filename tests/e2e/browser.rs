//! `dsh web` as a server: who is let in, and where the token goes. clients/web/tests drive its page.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, Write},
    net::TcpStream,
    os::unix::fs::PermissionsExt,
    path::PathBuf,
    process::Stdio,
};

use nix::sys::signal::Signal;

use crate::{replies, support::*};

pub const UPGRADE: &str = "Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n";

pub struct Web {
    process: Process,
    url: String,
    /// The address and port in the URL.
    pub host: String,
    pub token: String,
}

impl Web {
    pub fn start(world: &World, model: &Model, args: &[&str]) -> Self {
        let mut command = world.command(DSH, model);
        let mut process = Process(command.args(["web", "--port=0"]).args(args).stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(process.0.stdout.take().unwrap()).lines().next().expect("it printed a URL").unwrap();
        let url = line.strip_prefix("dsh web: ").unwrap().to_owned();
        let (host, token) = url.split_once("://").unwrap().1.split_once("/?token=").unwrap();
        Self { process, host: host.into(), token: token.into(), url }
    }
}

/// The status, and the headers in lower case.
fn get(address: &str, host: &str, target: &str, headers: &str) -> (u16, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(stream, "GET {target} HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n").unwrap();
    let lines = BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
    let head = lines.collect::<Vec<_>>().join("\n").to_lowercase();
    (head[9..12].parse().unwrap(), head)
}

fn url_file(world: &World) -> PathBuf {
    let files = || world.home.join("dshd/web").read_dir().into_iter().flatten().map(|entry| entry.unwrap().path());
    files().find(|file| file.extension().unwrap() == "url").expect("the URL is saved")
}

#[test]
fn nothing_but_the_pages_code_is_served_without_the_token() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let _daemon = world.daemon(&model);
    let Web { host, token, process: _process, .. } = Web::start(&world, &model, &[]);
    let status = |target: &str, headers: &str| get(&host, &host, target, headers).0;
    for wrong in ["", "?token=", "?token=wrong", &format!("?token={}", &token[1..]), &format!("?token={token}0")] {
        let [page, about] = ["/", "/about"].map(|path| format!("{path}{wrong}"));
        assert_eq!([status(&page, ""), status(&about, ""), status(&page, UPGRADE)], [401; 3], "{wrong}");
    }
    assert_eq!(status("/about", &format!("Cookie: token={token}\r\n")), 401);
    assert_eq!(status("/about", &format!("Authorization: Bearer {token}\r\n")), 200);
    assert_eq!(status(&format!("/?token={token}"), UPGRADE), 101);
    assert_eq!(status("/assets/../index.html", ""), 404);

    let (status, head) = get(&host, &host, &format!("/?token={token}"), "");
    assert_eq!(status, 200);
    assert_contains(&head, "referrer-policy: no-referrer");
    assert_contains(&head, "content-security-policy: default-src 'none'; script-src 'self';");
    assert!(!head.contains("set-cookie") && !head.contains("unsafe"), "{head}");
}

#[test]
fn a_foreign_host_or_origin_is_refused_even_with_the_token() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let _daemon = world.daemon(&model);
    let web = Web::start(&world, &model, &[]);
    for (path, upgrade, granted) in [("/", "", 200), ("/about", "", 200), ("/", UPGRADE, 101), ("/assets/x", "", 404)] {
        let status = |host: &str, origin: &str| {
            get(&web.host, host, &format!("{path}?token={}", web.token), &format!("Origin: {origin}\r\n{upgrade}")).0
        };
        assert_eq!(status(&web.host, &format!("http://{}", web.host)), granted);
        assert_eq!(status("localhost:9000", "http://localhost:9000"), granted, "a tunnel's port");
        for origin in ["http://other.test", "http://127.0.0.1:1", "null"] {
            assert_eq!(status(&web.host, origin), 403, "{origin}");
        }
        for host in ["rebound.test:3080", "127.0.0.1.other.test", ""] {
            assert_eq!(status(host, &format!("http://{host}")), 403, "{host}");
        }
    }
}

#[test]
fn every_address_is_refused_without_a_public_url_and_a_public_url_needs_the_token_too() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let _daemon = world.daemon(&model);
    let refused = world.dsh(&model, &["web", "--host=0.0.0.0", "--port=0"]);
    assert_eq!((refused.code, refused.stdout.as_str()), (Some(1), ""));
    assert_contains(refused.stderr, "--public-url");

    let web = Web::start(&world, &model, &["--public-url=https://DSH.test:443"]);
    assert_eq!(web.url, format!("https://dsh.test/?token={}", web.token));
    let port = url_file(&world).file_stem().unwrap().to_str().unwrap().to_owned();
    let headers = format!("Origin: https://dsh.test\r\n{UPGRADE}");
    let status = |target: &str| get(&format!("127.0.0.1:{port}"), "dsh.test", target, &headers).0;
    assert_eq!([status("/"), status(&format!("/?token={}", web.token))], [401, 101]);
    assert_contains(world.dsh(&model, &["web", "--port", &port]).stderr, &format!("web/{port}.url"));
}

#[test]
fn the_owner_finds_the_token_in_a_private_file_for_as_long_as_it_is_good() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let _daemon = world.daemon(&model);
    let mut first = Web::start(&world, &model, &[]);
    let file = url_file(&world);
    assert_eq!(world.read(&file).trim(), first.url);
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    first.process.signal(Signal::SIGTERM);
    assert!(first.process.wait().success());
    assert_eq!(file.parent().unwrap().read_dir().unwrap().count(), 0);

    let second = Web::start(&world, &model, &[]);
    assert_eq!(get(&second.host, &second.host, &format!("/about?token={}", first.token), "").0, 401);
}

#[test]
fn the_token_is_in_no_argument_variable_or_log() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let browser = world.put("browser", "#!/bin/sh\n{ echo \"$@\"; env; } >seen.part && mv seen.part seen\n");
    fs::set_permissions(&browser, fs::Permissions::from_mode(0o755)).unwrap();
    let world = world.with_env("BROWSER", browser.display());
    let _daemon = world.daemon(&model);
    let log = File::create(world.ws.join("web.log")).unwrap();
    let mut command = world.command(DSH, &model);
    let _web = Process(command.args(["web", "--port=0"]).stderr(log.try_clone().unwrap()).stdout(log).spawn().unwrap());
    eventually("the browser has run", || world.ws.join("seen").exists());

    let (url, seen, log) = (world.read(url_file(&world)), world.read("seen"), world.read("web.log"));
    let token = url.trim().split_once("token=").unwrap().1;
    assert!(!seen.contains(token) && !log.contains(token), "{seen}{log}");
    assert_contains(log, url_file(&world).to_str().unwrap());
    assert_contains(world.read(seen.lines().next().unwrap()), url.trim());
}

#[test]
fn a_confined_command_with_the_network_open_reaches_the_port_but_not_the_token() {
    for patch in ["[]", "- {id: sandbox, config: {namespaces: false}}"] {
        let (world, model) = (World::new().with_patch(patch), Model::new(replies![]));
        let _daemon = world.daemon(&model);
        let web = Web::start(&world, &model, &[]);
        let (file, pid, address) = (url_file(&world), web.process.0.id(), web.host.replace(':', "/"));
        let script = format!(
            "cat {0} {1} /proc/{pid}/cmdline /proc/{pid}/environ; env; exec 3<>/dev/tcp/{address}
             printf 'GET / HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n' >&3; cat <&3",
            file.display(),
            file.with_extension("html").display()
        );
        let ran = world.dsh(&model, &["--allow-network", "sandbox", "--", "bash", "-c", &script]);
        assert_contains(&ran.stdout, "401 Unauthorized");
        assert!(!format!("{ran:?}").contains(&web.token), "{ran:?}");
    }
}

#[test]
fn a_saved_key_makes_its_provider_ready_and_is_never_sent_back() {
    let (world, model) = (World::new(), Model::new(replies![]));
    let mut runtime = world.runtime(&model);
    let anthropic = |runtime: &mut Runtime| {
        let listed = runtime.call("provider/list", json!({}));
        assert!(!listed.to_string().contains("sk-"), "{listed}");
        listed["providers"].as_array().unwrap().iter().find(|it| it["provider"] == "anthropic").unwrap().clone()
    };
    assert_eq!(anthropic(&mut runtime)["isReady"], false);
    let bad = runtime.refusal("credential/set", json!({"name": "ANTHROPIC_API_KEY", "secret": "Key: sk-new"}));
    assert_eq!(bad["data"]["kind"], "invalid-params");

    let file = world.home.join(".credentials.yaml");
    let saved = runtime.call("credential/set", json!({"name": "ANTHROPIC_API_KEY", "secret": " sk-new\r\n"}));
    assert_eq!(saved, json!({"file": file, "isShadowed": false}));
    assert_contains(world.read(&file), "ANTHROPIC_API_KEY: sk-new\n");
    assert_eq!(anthropic(&mut runtime)["keySource"], json!(file));
    runtime.call("session/create", json!({"sessionId": "s"}));
    assert_contains(&runtime.call("session/options", json!({"sessionId": "s"}))["models"], "anthropic");
    let shadowed = runtime.call("credential/set", json!({"name": "DEEPSEEK_API_KEY", "secret": "sk-other"}));
    assert_eq!(shadowed["isShadowed"], true);
}
