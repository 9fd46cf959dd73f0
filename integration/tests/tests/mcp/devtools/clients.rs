//! Playwright and Puppeteer work in the tools' browser.

use aio_tests::*;

use super::Server;
use crate::client::{Desk, says};

#[apply(both)]
fn playwright_and_the_tools_share_tabs_and_downloads(w: &Desk) {
    let Some(server) = Server::start(w, "") else { return };
    let mut node = server.driver();
    server.visit("form.html");
    let title = node.run(
        "kept.browser = await playwright();
        kept.page = kept.browser.contexts()[0].pages().find((page) => page.url().endsWith('form.html'));
        return kept.page.title()",
    );
    assert_eq!(title, "Form");
    node.run("await kept.page.fill('#name', 'Ada'); await kept.page.getByText('Send').click()");
    says(&server.evaluate("document.title"), "Sent Ada");
    server.call("browser_fill", json!({"target": "#name", "value": "Grace"}));
    assert_eq!(node.run("return kept.page.inputValue('#name')"), "Grace");
    node.run("await (await kept.page.context().newPage()).goto('SITE/other.html?shared')");
    says(&server.call("browser_tabs", json!({})), "other.html?shared");
    node.fails("await kept.page.goto('file:///etc/passwd')", "Refused by the policy");

    let download =
        "const [download] = await Promise.all([page.waitForEvent('download'), page.click('#table')]);
        return [download.suggestedFilename(), await download.failure()]";
    assert_eq!(node.run(&format!("const {{ page }} = kept; {download}")), json!(["table.csv", null]));
    server.awaits_downloads(1);
    let in_own_context = |options| {
        format!(
            "const page = await (await kept.browser.newContext({options})).newPage();
            await page.goto('SITE/form.html?own'); {download}"
        )
    };
    assert_eq!(node.run(&in_own_context("{}")), json!(["table.csv", null]));
    assert!(node.run(&in_own_context("{ acceptDownloads: false }"))[1].is_string());
    server.awaits_downloads(2);

    node.run("await kept.browser.close()");
    server.awaits_end("the client left");
    server.call("browser_download", json!({"url": format!("{}/table.csv", super::SITE)}));
    server.awaits_downloads(3);
    says(&server.call("browser_tabs", json!({})), "Sent Ada");
}

#[apply(user_only)]
fn puppeteer_and_the_tools_share_tabs_and_its_close_ends_only_its_own(w: &Desk) {
    let Some(server) = Server::start(w, "") else { return };
    let mut node = server.driver();
    server.visit("form.html");
    let size = server.evaluate("`${innerWidth}x${innerHeight}`")["value"].clone();
    let titles = node.run(
        "kept.browsers = [await puppeteer({ browserURL: origin }), await puppeteer({ browserWSEndpoint: endpoint })];
        const form = async (browser) => (await browser.pages()).find((page) => page.url().endsWith('form.html'));
        kept.pages = await Promise.all(kept.browsers.map(form));
        return Promise.all(kept.pages.map((page) => page.title()))",
    );
    assert_eq!(titles, json!(["Form", "Form"]));
    node.run("await kept.pages[0].type('#name', 'Ada'); await kept.pages[1].click('button')");
    says(&server.evaluate("document.title"), "Sent Ada");
    // The sandbox has seen that the file is not there.
    server.run("cat late.csv");
    w.write("late.csv", "a,b");
    node.run("await (await kept.pages[0].$('#upload')).uploadFile('late.csv')");
    says(&server.evaluate("document.querySelector('#upload').files[0].text()"), "a,b");

    node.run(
        "const page = await (await kept.browsers[0].createBrowserContext()).newPage();
        await page.goto('SITE/other.html?own');
        kept.own = await kept.browsers[1].waitForTarget((target) => target.url().endsWith('?own'));
        kept.gone = new Promise((resolve) =>
            kept.browsers[1].on('targetdestroyed', (target) => target === kept.own && resolve()));
        await kept.browsers[0].close();
        await kept.gone",
    );
    server.awaits_end("Browser.close");
    assert_eq!(node.run("return kept.pages[1].title()"), "Sent Ada");
    node.run("await kept.browsers[1].disconnect()");
    server.awaits_end("the client left");
    says(&server.evaluate("document.title"), "Sent Ada");
    assert_eq!(server.evaluate("`${innerWidth}x${innerHeight}`")["value"], size);
}
