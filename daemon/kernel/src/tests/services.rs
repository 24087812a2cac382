use std::sync::atomic::{AtomicBool, Ordering};

use super::*;

/// Provides `word`, visible while the flag is set.
fn switchable(ctx: &Ctx) -> impl Fn(bool) {
    let flag = Arc::new(AtomicBool::new(true));
    let (value, seen) = (Arc::new(Arc::new(Word("w".into()))), flag.clone());
    let provision = ctx.provide_any("word", value, move || seen.load(Ordering::SeqCst)).unwrap();
    move |on| {
        flag.store(on, Ordering::SeqCst);
        provision.recheck();
    }
}

#[tokio::test]
async fn second_provider_is_refused_with_the_name_of_the_first() {
    let (root, trace) = kernel();
    mount(&root, trace.provider("first", &[], "word"));
    let error = mount(&root, trace.provider("second", &[], "word")).ready().await.unwrap_err();
    assert_eq!(error.to_string(), "service `word` is already provided by `first`; disable one of the two");
    assert_eq!(visible(&root, "word").unwrap(), "first");
}

#[tokio::test]
async fn service_is_hidden_until_its_provider_is_active() {
    let ((root, trace), gate) = (kernel(), Gate::new());
    let (provider, user) = (mount(&root, trace.slow_user("p", &[], &gate)), mount(&root, trace.user("u", &["word"])));
    idle().await;
    provide(&provider.ctx(), "word", "w").unwrap();
    idle().await;
    assert_eq!((visible(&root, "word"), user.state()), (None, Pending));
    gate.cancel();
    root.fiber().settled().await;
    assert_eq!((visible(&root, "word"), user.state()), (Some("w".into()), Active));
}

#[tokio::test]
async fn service_is_hidden_while_its_check_fails_or_panics() {
    let (root, trace) = kernel();
    let (show, user) = (switchable(&root), mount(&root, trace.user("u", &["word"])));
    for (on, state) in [(true, Active), (false, Pending), (true, Active)] {
        show(on);
        user.ready().await.unwrap();
        assert_eq!((visible(&root, "word").is_some(), user.state()), (on, state));
    }
    root.provide_any("odd", Arc::new(()), || panic!("oops")).unwrap();
    let other = mount(&root, trace.user("other", &["odd"]));
    assert_eq!((other.ready().await, other.state()), (Ok(()), Pending));
}

#[tokio::test]
async fn fiber_waits_for_all_that_it_injects_and_a_cycle_never_starts() {
    let (root, trace) = kernel();
    let user = mount(&root, trace.user("u", &["a", "b"]));
    let cycle = [mount(&root, trace.provider("x", &["y"], "x")), mount(&root, trace.provider("y", &["x"], "y"))];
    provide(&root, "a", "1").unwrap();
    root.fiber().settled().await;
    assert_eq!(user.missing(), ["b"]);
    provide(&root, "b", "2").unwrap();
    root.fiber().settled().await;
    assert_eq!(trace.take(), ["+u:1:2"]);
    assert_eq!(cycle.map(|fiber| fiber.state()), [Pending, Pending]);
}

#[tokio::test]
async fn new_provider_unloads_the_whole_chain_of_dependents_and_reloads_it() {
    let (root, trace) = kernel();
    mount(&root, trace.user("top", &["middle"]));
    mount(&root, trace.provider("mid", &["word"], "middle"));
    let old = mount(&root, trace.provider("old", &[], "word"));
    root.fiber().settled().await;
    trace.take();
    old.dispose().await;
    mount(&root, trace.provider("new", &[], "word"));
    root.fiber().settled().await;
    assert_eq!(trace.take(), ["-top:mid", "-mid:old", "-old", "+new", "+mid:new", "+top:mid"]);
}

#[tokio::test]
async fn service_provided_again_by_the_same_fiber_reaches_a_dependent_that_was_loading() {
    let ((root, trace), gate) = (kernel(), Gate::new());
    let old = provide(&root, "word", "old").unwrap();
    let user = mount(&root, trace.slow_user("u", &["word"], &gate));
    idle().await;
    let withdrawal = old.effect.dispose();
    idle().await;
    gate.cancel();
    withdrawal.await;
    provide(&root, "word", "new").unwrap();
    user.ready().await.unwrap();
    assert_eq!(trace.take(), ["+u:old", "-u:old", "+u:new"]);
}

#[tokio::test]
async fn apply_that_was_told_to_stop_runs_again_even_if_the_service_came_back() {
    let ((root, trace), gate) = (kernel(), Gate::new());
    let (show, user) = (switchable(&root), mount(&root, trace.slow_user("u", &["word"], &gate)));
    idle().await;
    show(false);
    show(true);
    gate.cancel();
    user.ready().await.unwrap();
    assert_eq!(trace.take(), ["+u:w", "-u:w", "+u:w"]);
    assert!(!user.ctx().stopping().is_cancelled());
}

#[tokio::test]
async fn setting_the_value_reloads_nobody() {
    let (root, trace) = kernel();
    let provision = root.provide(Arc::new(Word("old".into()))).unwrap();
    let user = mount(&root, trace.user("u", &["word"]));
    user.ready().await.unwrap();
    provision.set(Arc::new(Word("new".into())));
    user.ready().await.unwrap();
    assert_eq!(user.ctx().service::<Word>().unwrap().0, "new");
    assert_eq!(trace.take(), ["+u:old"]);
}

#[tokio::test]
async fn dependents_can_read_a_withdrawn_service_and_finish_before_its_provider_cleans_up() {
    let ((root, trace), gate) = (kernel(), Gate::new());
    let (provider, user) = (mount(&root, trace.provider("p", &[], "word")), mount(&root, trace.user("u", &["word"])));
    root.fiber().settled().await;
    trace.slow_cleanup(&user.ctx(), "slow", &gate);
    let disposal = provider.dispose();
    idle().await;
    assert_eq!(visible(&user.ctx(), "word"), None);
    assert_eq!(user.ctx().service::<Word>().unwrap().0, "p");
    gate.cancel();
    disposal.await;
    assert_eq!(trace.take(), ["+p", "+u:p", "slow...", "slow", "-u:p", "-p"]);
}

#[tokio::test]
async fn plain_read_needs_an_inject_in_the_lineage_and_get_tracks_nothing() {
    let (root, trace) = kernel();
    let provider = mount(&root, trace.provider("p", &[], "word"));
    let (user, stranger) = (mount(&root, trace.user("u", &["word"])), mount(&root, trace.user("s", &[])));
    root.fiber().settled().await;
    for fiber in [&provider, &user] {
        assert_eq!(mount(&fiber.ctx(), trace.user("child", &[])).ctx().service::<Word>().unwrap().0, "p");
    }
    let refusal = Error::NotInjected { plugin: "s".into(), service: "word".into() };
    assert_eq!(stranger.ctx().service::<Word>().err(), Some(refusal));
    assert_eq!(stranger.ctx().get::<Word>().unwrap().0, "p");
    provider.dispose().await;
    assert_eq!(stranger.state(), Active);
    assert!(!trace.take().contains(&"-s".into()));
}

#[tokio::test]
async fn entry_added_through_a_service_belongs_to_the_caller() {
    struct Tools(Registry<u32>);
    impl Service for Tools {
        const NAME: &'static str = "tools";
    }
    let (root, tools) = (Ctx::root(), Arc::new(Tools(Registry::default())));
    root.provide(tools.clone()).unwrap();
    let (session, _) = root.scope("session").unwrap();
    let adder = plugin("adder", &["tools"], |ctx, _: NoConfig| async move {
        ctx.service::<Tools>()?.0.add(&ctx, "mine", 7)?;
        Ok(())
    });
    let caller = mount(&session, adder);
    caller.ready().await.unwrap();
    assert_eq!((tools.0.list(&session), tools.0.list(&root)), (vec![7], vec![]));
    caller.dispose().await;
    assert!(tools.0.is_empty());
}

#[tokio::test]
async fn isolated_name_has_its_own_provider_and_no_fallback() {
    let (root, trace) = kernel();
    provide(&root, "word", "outer").unwrap();
    provide(&root, "other", "shared").unwrap();
    let inside = root.isolate("word", Realm::default());
    let user = mount(&inside, trace.user("u", &["word", "other"]));
    user.ready().await.unwrap();
    assert_eq!(user.missing(), ["word"]);
    assert!(user.ctx().service::<Word>().is_err());
    mount(&inside, trace.provider("inner", &[], "word"));
    root.fiber().settled().await;
    assert_eq!(trace.take(), ["+inner", "+u:inner:shared"]);
    assert_eq!(visible(&root, "word").unwrap(), "outer");
}

#[tokio::test]
async fn intercepts_merge_with_the_nearest_winning() {
    let (root, trace) = kernel();
    let outer = root.intercept("http", json!({"timeout": 1, "proxy": "p"})).intercept("other", json!({"x": 1}));
    let inner = mount(&outer, trace.user("u", &[])).ctx().intercept("http", json!({"timeout": 2}));
    assert_eq!(Value::from(inner.intercepted("http")), json!({"timeout": 2, "proxy": "p"}));
    assert_eq!(Value::from(outer.intercepted("http")), json!({"timeout": 1, "proxy": "p"}));
}

#[tokio::test]
async fn wrapper_of_an_outer_service_may_rest_on_its_users_without_a_reload_loop() {
    let (root, trace) = kernel();
    provide(&root, "word", "outer").unwrap();
    let (session, _) = root.scope("session").unwrap();
    mount(&session, trace.provider("helper", &["word"], "help"));
    mount(&session, trace.provider("wrapper", &["word", "help"], "word"));
    idle().await;
    assert_eq!(trace.take(), ["+helper:outer", "+wrapper:outer:helper"]);
    assert_eq!(visible(&session, "word").unwrap(), "wrapper");
}

#[tokio::test]
async fn what_a_new_scope_provides_hides_the_outer_service_at_once() {
    struct Place(&'static str);
    impl Service for Place {
        const NAME: &'static str = "place";
    }
    let root = Ctx::root();
    root.provide(Arc::new(Place("here"))).unwrap();
    let (session, _) = root.scope("session").unwrap();
    session.provide(Arc::new(Place("there"))).unwrap();
    let (below, _) = session.scope("below").unwrap();
    assert_eq!([&root, &session, &below].map(|ctx| ctx.get::<Place>().unwrap().0), ["here", "there", "there"]);
}
