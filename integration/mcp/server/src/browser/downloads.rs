//! Downloads. The browser saves each under its id, and a job in the sandbox then gives it its name.

use std::collections::VecDeque;
use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use aio_launch::Job;
use aio_profiles::Size;
use aio_sys::{Context, Error, Result, fail};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::Browser;
use super::cdp::BROWSER;
use super::navigate::permitted;
use super::tab::Tab;
use super::tabs::{HIDDEN, PATIENCE, Tabs};
use super::text::{clipped, text_of};
use super::turn::Turn;
use crate::events::Kind;
use crate::hub::{Call, Hub};
use crate::ids::Ids;
use crate::{blocking, lock};

pub const FOLDER: &str = "/sandbox/downloads";
/// Under way, and remembered afterwards.
const KEPT: usize = 32;
const TOLD: usize = 10;
const NAME_BYTES: usize = 200;

/// Takes the id, and the name before and from its extension. A link never replaces a file.
const RENAME: &str = r#"
name=$2$3 number=0
until ln -T -- "$1" "$name" 2>/dev/null; do
  [ -e "$name" ] || [ -L "$name" ] || exit
  number=$((number + 1)); name=$2-$number$3
done
rm -f -- "$1"; printf %s "$name"
"#;

#[derive(Default)]
pub struct Downloads {
    pub begun: u64,
    recent: VecDeque<Download>,
}

pub struct Download {
    number: u64,
    id: String,
    url: String,
    name: String,
    /// Of the tab that has started it.
    family: Option<u32>,
    frame: String,
    ids: Option<Ids>,
    is_ending: bool,
    end: Option<Result<Saved>>,
    is_told: bool,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Saved {
    pub path: String,
    pub url: String,
    pub bytes: u64,
}

impl Downloads {
    pub fn since(&mut self, begun: u64, family: u32) -> impl Iterator<Item = &mut Download> {
        self.recent
            .iter_mut()
            .filter(move |known| known.number > begun && known.family.is_none_or(|own| own == family))
    }

    pub fn saved(&self) -> Vec<Saved> {
        self.recent.iter().rev().filter_map(|known| known.end.clone()?.ok()).take(TOLD).collect()
    }

    pub fn are_under_way(&self) -> bool {
        self.recent.iter().any(|known| known.end.is_none())
    }
}

/// A name that is safe in a folder and in a command, before and from its extension.
fn safe_name(suggested: &str) -> (String, String) {
    let is_safe = |c: char| c.is_alphanumeric() || " .,_-+=@%()".contains(c);
    let last = suggested.rsplit(['/', '\\']).next().unwrap_or_default();
    let name: String = last.chars().map(|c| if is_safe(c) { c } else { '_' }).collect();
    let name = name.trim_start_matches(['.', '-', ' ']).trim_end_matches(['.', ' ']);
    let dot = name.rfind(".tar.").or(name.rfind('.')).filter(|at| name.len() - at <= 16);
    let (stem, extension) = name.split_at(dot.unwrap_or(name.len()));
    let stem = if stem.is_empty() { "download" } else { &stem[..stem.floor_char_boundary(NAME_BYTES)] };
    (stem.into(), extension.into())
}

/// Runs `script` in the folder, and returns what it prints.
async fn in_folder(hub: &'static Hub, script: &'static str, arguments: Vec<String>) -> Result<String> {
    blocking(move || {
        let cannot = || format!("cannot work in {FOLDER}");
        let (ours, theirs) = UnixStream::pair().context(cannot)?;
        ours.set_read_timeout(Some(PATIENCE)).context(cannot)?;
        let argv = ["sh", "-c", script, "sh"].map(String::from).into_iter().chain(arguments).map(Into::into);
        let job = Job { argv: argv.collect(), cwd: FOLDER.into(), is_tied: true, ..Job::default() };
        let line = hub.sandbox.named.line()?;
        let _running = line.start(&job, [Some(theirs.as_fd()); 3], None).context(cannot)?;
        drop(theirs);
        let mut said = String::new();
        ours.take(1024).read_to_string(&mut said).context(cannot)?;
        Ok(said)
    })
    .await
}

/// The browser gives no reason, and takes its time to remove the part that it has.
async fn interruption(hub: &'static Hub, id: &str, url: &str, bytes: u64) -> Error {
    let script = r#"for part in "./$1" "./$1.crdownload"; do [ ! -f "$part" ] || { true >"$part"; rm -f "$part"; }; done; df -Pk ."#;
    let report = in_folder(hub, script, vec![id.into()]).await.unwrap_or_default();
    let free = report.split_whitespace().rev().nth(2).and_then(|free| free.parse::<u64>().ok());
    match free.map(|free| free.saturating_mul(1024)).filter(|free| *free <= bytes) {
        Some(free) => {
            Error::new(format!("cannot download {url}: {FOLDER} is full, with {} free", Size(free)))
                .with_remedy(format!(
                    "delete files there, or the user can give it more with --tmpfs {FOLDER}:SIZE"
                ))
        }
        None => Error::new(format!("cannot download {url}: the server refused it, or broke off")),
    }
}

impl Tabs {
    pub fn claim_downloads(&self) {
        let behavior = json!({"behavior": "allowAndName", "downloadPath": FOLDER, "eventsEnabled": true});
        self.cdp.tell(BROWSER, "Browser.setDownloadBehavior", behavior);
    }

    pub fn begin_download(&self, params: &Value) {
        let (id, frame, url) =
            (text_of(&params["guid"]), text_of(&params["frameId"]), text_of(&params["url"]));
        if id.len() > 64 || !id.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-') {
            return;
        }
        let tab = self.find(|tab| tab.state().frames.contains_key(frame));
        let is_judged = url.starts_with("http") && self.hub.policy().has_url_rules();
        let mut refusal = if is_judged { self.judge(frame, url).err() } else { None };
        let mut downloads = lock(&self.downloads);
        if downloads.recent.len() >= KEPT {
            match downloads.recent.iter().position(|known| known.end.is_some()) {
                Some(oldest) => drop(downloads.recent.remove(oldest)),
                None => {
                    refusal = Some(Error::new(format!("{KEPT} downloads are under way, which is the most")))
                }
            }
        }
        if refusal.is_some() {
            self.cdp.tell(BROWSER, "Browser.cancelDownload", json!({"guid": id}));
        }
        downloads.begun += 1;
        let download = Download {
            number: downloads.begun,
            id: id.into(),
            url: clipped(url, 200),
            name: clipped(text_of(&params["suggestedFilename"]), 1000),
            family: tab.as_ref().map(|tab| tab.family),
            frame: clipped(frame, 100),
            ids: tab.and_then(|tab| tab.state().ids.clone()),
            is_ending: false,
            end: refusal.map(Err),
            is_told: false,
        };
        downloads.recent.push_back(download);
    }

    pub fn follow_download(self: &Arc<Self>, params: &Value) {
        let (id, mut downloads) = (text_of(&params["guid"]).to_owned(), lock(&self.downloads));
        let known = downloads.recent.iter_mut().find(|known| known.id == id && !known.is_ending);
        let Some(known) = known.filter(|_| params["state"] != "inProgress") else { return };
        known.is_ending = true;
        let count = |name: &str| params[name].as_f64().unwrap_or_default() as u64;
        let (bytes, total, is_whole) =
            (count("receivedBytes"), count("totalBytes"), params["state"] == "completed");
        let is_elsewhere = params["filePath"].as_str().is_some_and(|path| path != format!("{FOLDER}/{id}"));
        let (url, ids, (stem, extension)) = (known.url.clone(), known.ids.clone(), safe_name(&known.name));
        let (tabs, hub, is_refused) = (self.clone(), self.hub, known.end.is_some());
        tokio::spawn(async move {
            if is_refused {
                if is_whole {
                    let _ = in_folder(hub, r#"rm -f -- "$1""#, vec![id]).await;
                }
                return;
            }
            let end = if !is_whole {
                // It had filled the folder with what it has given back since.
                Err(interruption(hub, &id, &url, total.max(bytes.saturating_add(1 << 20))).await)
            } else if is_elsewhere {
                Err(Error::new(format!("another client of the browser has taken {url}")))
            } else {
                match in_folder(hub, RENAME, vec![id.clone(), stem.clone(), extension]).await {
                    Ok(name) if name.starts_with(&stem) => {
                        Ok(Saved { path: format!("{FOLDER}/{name}"), url, bytes })
                    }
                    Ok(_) => Err(Error::new(format!("cannot give {FOLDER}/{id} its name"))),
                    Err(error) => Err(error),
                }
            };
            end.iter().for_each(|saved| hub.publish(Kind::Download, ids.as_ref(), json!(saved)));
            if let Some(known) = lock(&tabs.downloads).recent.iter_mut().find(|known| known.id == id) {
                known.end = Some(end);
            }
            tabs.tell_change();
        });
    }

    /// Makes an attachment of the answer that a hidden tab has got.
    pub fn force_download(&self, tab: &Tab, params: &Value) {
        let (id, status) = (&params["requestId"], params["responseStatusCode"].as_u64());
        let mut headers = params["responseHeaders"].as_array().cloned().unwrap_or_default();
        let is = |header: &Value, name| text_of(&header["name"]).eq_ignore_ascii_case(name);
        let tell = |method, params| self.cdp.tell(&tab.session, method, params);
        match status {
            Some(200..=203) => {
                let given = headers.iter().find(|header| is(header, "content-disposition"));
                let name =
                    given.and_then(|header| text_of(&header["value"]).split_once(';')).unwrap_or_default().1;
                let attachment =
                    json!({"name": "Content-Disposition", "value": format!("attachment;{name}")});
                headers.retain(|header| !is(header, "content-disposition"));
                headers.push(attachment);
                tell(
                    "Fetch.continueResponse",
                    json!({"requestId": id, "responseCode": status, "responseHeaders": headers}),
                );
            }
            Some(status) if !headers.iter().any(|header| is(header, "location")) || status / 100 != 3 => {
                tab.state().status = Some(status);
                tell("Fetch.failRequest", json!({"requestId": id, "errorReason": "Aborted"}));
            }
            _ => tell("Fetch.continueRequest", json!({"requestId": id})),
        }
    }
}

/// Closes a hidden tab, and gives up its download, however the call ends.
struct Hidden(Arc<Tabs>, Arc<Tab>);

impl Drop for Hidden {
    fn drop(&mut self) {
        for known in &mut lock(&self.0.downloads).recent {
            if known.frame == self.1.target && known.end.is_none() && !known.is_ending {
                self.0.cdp.tell(BROWSER, "Browser.cancelDownload", json!({"guid": known.id}));
                (known.end, known.is_told) = (Some(Err(Error::new("it was cancelled"))), true);
            }
        }
        self.0.discard(&self.1);
    }
}

/// Fetches `url` as a navigation does, with its cookies, and leaves the agent's tabs alone.
pub async fn fetch(hub: &'static Hub, call: &Call, typed: &str, limit: Duration) -> Result<Saved> {
    let url = permitted(hub, &call.ids, typed)?;
    if url.starts_with("blob:") || url.starts_with("data:") {
        // Only its own page can read it.
        let turn = Turn::ready(hub, call, limit).await?;
        let work = async {
            turn.script(&turn.tab.target, "save", json!({"url": url})).await?;
            turn.own_download(&url).await
        };
        return turn.read(work).await;
    }
    if !["http:", "https:", "file:"].iter().any(|scheme| url.starts_with(scheme)) {
        fail!("cannot download {}: it is not an http, https, data or blob address", clipped(&url, 200));
    }
    let (browser, _look) = tokio::try_join!(Browser::of(hub), crate::look::Look::take(hub, call))?;
    let hidden = Hidden(browser.tabs.clone(), browser.tabs.open(HIDDEN).await?);
    let turn = Turn::on(browser, hidden.1.clone(), call, limit).await?;
    let work = async {
        turn.lacks(format!("{} did not answer", clipped(&url, 200)));
        turn.await_set_up().await;
        turn.send(
            "Fetch.enable",
            json!({"patterns": [{"resourceType": "Document", "requestStage": "Response"}]}),
        )
        .await?;
        let answer = turn.send("Page.navigate", json!({"url": url})).await?;
        let status = turn.tab.state().status;
        let failure = turn.tab.state().failure.clone();
        match (status, text_of(&answer["errorText"])) {
            (Some(status), _) => {
                fail!("cannot download {}: the server answered HTTP {status}", clipped(&url, 200))
            }
            (_, "net::ERR_ABORTED") => turn.own_download(&url).await,
            (_, "") => fail!("cannot download {}: the browser shows it as a page", clipped(&url, 200)),
            (_, error) => Err(turn.failure(failure.as_ref().map_or(&url, |(last, _)| last), error).await),
        }
    };
    turn.read(work).await
}

impl Turn<'_> {
    async fn own_download(&self, url: &str) -> Result<Saved> {
        self.lacks(format!("the download of {} did not finish", clipped(url, 200)));
        let end = || {
            let mut downloads = lock(&self.tabs.downloads);
            let own = downloads
                .since(self.before.downloads, self.tab.family)
                .find(|known| known.frame == self.tab.target)?;
            own.is_told = true;
            own.end.clone()
        };
        self.tabs.until(end).await
    }

    /// Waits for those that this turn has started. Also returns those that have ended since the last result.
    pub async fn await_downloads(&self) -> Result<Vec<Saved>> {
        let (begun, family) = (self.before.downloads, self.tab.family);
        let have_ended = || lock(&self.tabs.downloads).since(begun, family).all(|known| known.end.is_some());
        if self.at_most(|| have_ended().then_some(())).await.is_none() {
            self.call.note("A download goes on. A later result and sandbox_context will name its file.");
        }
        let (mut saved, mut failure) = (Vec::new(), None);
        for known in lock(&self.tabs.downloads).since(0, family).filter(|known| !known.is_told) {
            known.is_told = known.end.is_some();
            match known.end.clone() {
                Some(Ok(file)) => saved.push(file),
                Some(Err(error)) if known.number > begun => failure = Some(error),
                Some(Err(error)) => self.call.note(format!("An earlier download failed: {error}")),
                None => {}
            }
        }
        if saved.len() > TOLD {
            self.call.note(format!("{} more files were saved in {FOLDER}.", saved.len() - TOLD));
            saved.truncate(TOLD);
        }
        failure.map_or(Ok(saved), Err)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_stays_in_its_folder_and_out_of_commands() {
        let cases = [
            ("../../.bashrc", ("bashrc", "")),
            ("-rf $(x);\n.tar.gz", ("rf _(x)__", ".tar.gz")),
            ("报告 1.csv", ("报告 1", ".csv")),
            ("..", ("download", "")),
        ];
        for (suggested, (stem, extension)) in cases {
            assert_eq!(safe_name(suggested), (stem.into(), extension.into()));
        }
    }
}
