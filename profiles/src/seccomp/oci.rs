//! The `linux.seccomp` object of the OCI runtime specification, with the meaning that runc gives it.

use std::collections::BTreeSet;
use std::path::Path;

use aio_sys::{Context, Error, Result, fail};
use libseccomp::{ScmpArch, ScmpArgCompare, ScmpVersion};
use serde::de::IntoDeserializer;
use serde::{Deserialize, Deserializer, Serialize};

use super::compile::{Rule, Rules};
use super::words::{Action, Architecture, Flag, List, Operator};
use super::{cache, format, names};

/// Docker's profile comes to about 450.
const MAX_RULES: usize = 65_536;

/// Unknown properties are ignored, as the specification demands.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Oci {
    #[serde(default, deserialize_with = "action_or_empty")]
    default_action: Option<Action>,
    default_errno_ret: Option<u16>,
    architectures: List<Architecture>,
    flags: List<Flag>,
    listener_path: Option<String>,
    listener_metadata: Option<String>,
    syscalls: List<Entry>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    names: List<String>,
    action: Action,
    errno_ret: Option<u16>,
    args: List<Argument>,
}

/// Go reads a missing number as 0.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Argument {
    index: Option<u32>,
    value: Option<u64>,
    value_two: Option<u64>,
    op: Operator,
}

fn action_or_empty<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Action>, D::Error> {
    let name = Option::<String>::deserialize(deserializer)?.filter(|name| !name.is_empty());
    name.map(|name| Action::deserialize(name.into_deserializer())).transpose()
}

/// A filter, ready to install.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Compiled {
    pub program: Vec<u8>,
    /// `SECCOMP_FILTER_FLAG` bits, never `TSYNC` or `NEW_LISTENER`.
    pub flags: u32,
    /// Whether it hands calls to a listener.
    pub notifies: bool,
}

impl Oci {
    /// The socket that is sent the listener of a filter that notifies, and the metadata to send with it.
    pub fn listener(&self) -> Option<(&Path, Option<&str>)> {
        Some((Path::new(filled(&self.listener_path)?), filled(&self.listener_metadata)))
    }

    /// The filter, from the folder `cache` if it has been compiled before. An empty object has none.
    pub fn compile(&self, cache: Option<&Path>, warn: &dyn Fn(&str)) -> Result<Option<Compiled>> {
        let entries = self.syscalls.as_deref().unwrap_or_default();
        let default = match self.default_action {
            None if entries.is_empty() => return Ok(None),
            None => fail!("linux.seccomp has rules but no defaultAction"),
            Some(Action::Notify) => fail!(
                "linux.seccomp.defaultAction cannot be SCMP_ACT_NOTIFY: the calls that hand over the \
                 listener would wait for it"
            ),
            Some(action) => action,
        };
        let notifies = entries.iter().any(|entry| entry.action == Action::Notify);
        if self.listener().is_none() && (notifies || filled(&self.listener_metadata).is_some()) {
            let user = if notifies { "SCMP_ACT_NOTIFY" } else { "listenerMetadata" };
            return Err(Error::new(format!("linux.seccomp has {user} but no listenerPath"))
                .with_remedy("set it to the socket of the seccomp agent"));
        }
        // The listener and the flags, which may differ for each container, do not change the program.
        let source = ("oci", default, self.default_errno_ret, &self.architectures, entries);
        let entry = cache::get_or_compile(cache, &source, || {
            let mut warnings = Vec::new();
            let rules = self.rules(default, &mut warnings)?;
            Ok(cache::Entry { program: rules.compile().context(|| "linux.seccomp")?, warnings })
        })?;
        entry.warnings.iter().for_each(|warning| warn(warning));
        // Without this flag, kernels before 5.16 slow a filtered process down with Spectre mitigations.
        let flags = Flag::bits(self.flags.as_deref().unwrap_or(&[Flag::AllowSpeculation]), notifies);
        Ok(Some(Compiled { program: entry.program, flags, notifies }))
    }

    pub(super) fn rules(&self, default: Action, warnings: &mut Vec<String>) -> Result<Rules> {
        let mut result = |action: Action, errno: Option<u16>, place: &str| {
            if matches!(action, Action::Errno | Action::Trace) {
                return action.result(errno).context(|| place);
            }
            // Docker's profile with only its action changed to SCMP_ACT_LOG is common, and runc runs it.
            warnings
                .extend(errno.map(|_| format!("{place} has no effect, since the action returns no errno")));
            action.result(Some(0))
        };
        let default = result(default, self.default_errno_ret, "linux.seccomp.defaultErrnoRet")?;
        let mut rules = Vec::new();
        for (index, entry) in self.syscalls.iter().flatten().enumerate() {
            let place = format!("linux.seccomp.syscalls[{index}]");
            let result = result(entry.action, entry.errno_ret, &format!("{place}.errnoRet"))?;
            let alternatives = entry.alternatives().context(|| place)?;
            for name in entry.names.iter().flatten() {
                if rules.len() + alternatives.len() > MAX_RULES {
                    fail!("linux.seccomp.syscalls comes to more than {MAX_RULES} rules");
                }
                let rule =
                    |conditions: &Vec<_>| Rule { name: name.clone(), result, conditions: conditions.clone() };
                rules.extend(alternatives.iter().map(rule));
            }
        }
        // The kernel cannot run the programs of any other architecture, so those need no code.
        let mut other_abis = names::compatible_abis();
        let listed = || self.architectures.iter().flatten().flat_map(|arch| arch.name().parse::<ScmpArch>());
        other_abis.retain(|abi| listed().any(|arch| arch == *abi));
        let unlisted_abi = libc::SECCOMP_RET_KILL_THREAD;
        let rules = Rules { default, other_abis, unlisted_abi, first_new_number: 0, rules };
        let unknown =
            |name| format!("linux.seccomp: {name:?} is not a system call, so its rule has no effect");
        warnings.extend(rules.unknown_denials().collect::<BTreeSet<_>>().into_iter().map(unknown));
        Ok(rules)
    }
}

fn filled(text: &Option<String>) -> Option<&str> {
    text.as_deref().filter(|text| !text.is_empty())
}

impl Entry {
    /// All conditions must hold. But if two are on one argument, then any single condition is enough.
    fn alternatives(&self) -> Result<Vec<Vec<ScmpArgCompare>>> {
        let (mut conditions, mut indexes) = (Vec::new(), BTreeSet::new());
        for argument in self.args.iter().flatten() {
            let index = argument.index.unwrap_or(0);
            let [value, value_two] = [argument.value, argument.value_two].map(Option::unwrap_or_default);
            conditions.push(argument.op.compare(index, value, value_two)?);
            indexes.insert(index);
        }
        if indexes.len() == conditions.len() {
            return Ok(vec![conditions]);
        }
        Ok(conditions.into_iter().map(|condition| vec![condition]).collect())
    }
}

/// The words that a `linux.seccomp` object may use, as `features` lists them.
pub struct Support {
    pub actions: &'static [&'static str],
    pub operators: &'static [&'static str],
    pub architectures: &'static [&'static str],
    pub known_flags: &'static [&'static str],
    /// Those of the known flags that the running kernel has.
    pub supported_flags: Vec<&'static str>,
    pub library_version: Option<String>,
}

impl Support {
    pub fn detect() -> Self {
        let mut supported_flags = Flag::NAMES.to_vec();
        if format::running_kernel() < (5, 19) {
            supported_flags.remove(Flag::WaitKillable as usize);
        }
        Self {
            actions: Action::NAMES,
            operators: Operator::NAMES,
            architectures: Architecture::NAMES,
            known_flags: Flag::NAMES,
            supported_flags,
            library_version: ScmpVersion::current().ok().map(|version| version.to_string()),
        }
    }
}
