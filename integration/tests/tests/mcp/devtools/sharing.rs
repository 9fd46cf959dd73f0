//! Several clients and the tools on one pipe: none gets at another's sessions, or in its way.

use aio_tests::*;
use rustix::process::Signal;

use super::{Driver, Server};
use crate::client::{Desk, says};

impl Driver {
    /// Makes every request of the form's tab, and every new tab, wait for an answer that never comes.
    fn hold_everything(&mut self) {
        self.attach("client");
        self.run(
            "await kept.client.page('Fetch.enable');
            await kept.client.send('Target.setAutoAttach', { autoAttach: true, waitForDebuggerOnStart: true, flatten: true })",
        );
    }
}

#[apply(user_only)]
fn clients_keep_to_their_own_sessions_in_order_and_within_limits(w: &Desk) {
    let Some(server) = Server::start(w, "") else { return };
    server.visit("form.html");
    let mut node = server.driver();
    node.attach("one");
    node.attach("two");
    node.fails("await kept.two.send('Runtime.evaluate', { expression: '1' }, kept.one.session)", "not found");
    node.fails("await kept.two.send('Target.detachFromTarget', { sessionId: kept.one.session })", "session");

    // Both use the same ids at once. Each command's event comes before its answer.
    let orders = node.run(
        "return Promise.all(['one', 'two'].map(async (name) => {
            const client = kept[name];
            await client.page('Runtime.addBinding', { name });
            await client.page('Runtime.enable');
            client.seen.length = 0;
            await Promise.all(Array.from({ length: 200 }, (_, at) =>
                client.page('Runtime.evaluate', { expression: `${name}('called ${at}'), '${name} ${at}'` })));
            return client.seen.map(({ params, result }) => params?.payload ?? result.result.value);
        }))",
    );
    for (at, name) in ["one", "two"].into_iter().enumerate() {
        let expected = (0..200).flat_map(|at| [format!("called {at}"), format!("{name} {at}")]);
        assert_eq!(orders[at], json!(Vec::from_iter(expected)));
    }

    let errors = node.run(
        r#"const { socket, seen, page } = kept.one;
        seen.length = 0;
        for (const text of ['', '\0{}', 'null', '{"id": 7}', '{"id": 8, "method": "Page.navigate", "params": 1}']) socket.send(text);
        const { result } = await page('Runtime.evaluate', { expression: '"\ud800".length' });
        return [result.value, seen.filter(({ error }) => error).map(({ id }) => id)]"#,
    );
    assert_eq!(errors, json!([1, [null, null, null, 7, 8]]));
    node.run("for (let count = 2; count < 16; count++) await bare()");
    node.fails("await bare()", "refused");
    server.awaits_end("16 clients are connected");

    server
        .run("for p in /proc/[0-9]*; do case $(cat $p/comm) in chromium*) kill -9 ${p#/proc/};; esac; done");
    says(&node.run("return kept.one.closed"), "1011 the browser is gone");
    server.visit("form.html");
    node.attach("one");
}

#[apply(user_only)]
fn a_client_that_dies_or_falls_behind_holds_nothing_up(w: &Desk) {
    let Some(server) = Server::start(w, "") else { return };
    server.visit("form.html");
    let mut node = server.driver();
    node.hold_everything();
    server.evaluate(
        "fetch('table.csv').then((answer) => answer.text()).then((text) => { self.got = text }), 0",
    );
    node.run(
        "await kept.client.until(({ method }) => method === 'Fetch.requestPaused');
        kept.client.send('Target.createTarget', { url: 'SITE/other.html' });
        await kept.client.until(({ params }) => params?.waitingForDebugger)",
    );
    node.0.signal(Signal::KILL);
    eventually("the request goes on", || server.evaluate("String(self.got)").to_string().contains("a,b"));
    eventually("the new tab loads", || server.call("browser_tabs", json!({})).to_string().contains("Other"));

    server.visit("form.html");
    let mut node = server.driver();
    node.attach("client");
    node.run("await kept.client.page('Runtime.enable'); await kept.client.page('Runtime.addBinding', { name: 'tell' })");
    node.0.signal(Signal::STOP);
    says(&server.evaluate("for (let at = 0; at < 80; at++) tell('x'.repeat(1 << 20)); 'told'"), "told");
    server.awaits_end("MiB behind");
    says(&server.visit("other.html"), "Other");
}

#[apply(user_only)]
fn a_frozen_client_is_dropped_once_a_page_waits_for_it(w: &Desk) {
    let Some(server) = Server::start(w, "") else { return };
    server.visit("form.html");
    let mut node = server.driver();
    node.hold_everything();
    node.0.signal(Signal::STOP);
    says(&server.visit("other.html"), "Other");
    server.awaits_end("while a page waited for it");
}

#[apply(user_only)]
fn the_browser_is_not_idle_while_a_client_is_connected(w: &Desk) {
    let Some(server) = Server::start(w, "--idle-stop 1s") else { return };
    let mut node = server.driver();
    let stops = || w.records("").iter().filter(|record| record["data"]["running"] == false).count();
    node.run(
        "const client = kept.client = await bare();
        await new Promise((resolve) => setTimeout(resolve, 2500));
        await client.send('Browser.getVersion')",
    );
    assert_eq!(stops(), 0);
    node.run("kept.client.socket.close()");
    eventually("the browser stops", || stops() == 1);
}
