//! Reducing a list of device rules to a default and its exceptions, and enforcing those.

use std::fmt::{self, Display};
use std::io::Write;

use aio_sys::{Cause, Context, Errno, Error, Kind, Result, fail};
use oci_spec::runtime::{LinuxDeviceCgroup, LinuxDeviceType};

use super::{Groups, Warn, device_filter};
use crate::cgroup::group::Group;

/// Each kind of access, with the bit that the kernel gives it.
const ACCESSES: [(char, u8); 3] = [('r', 2), ('w', 4), ('m', 1)];
pub const ANY_ACCESS: u8 = 7;

/// The model of cgroup v1, which the v2 filter follows.
#[derive(Debug, Default, PartialEq)]
pub struct Policy {
    pub allows_by_default: bool,
    pub exceptions: Vec<Rule>,
    /// Whether the configuration itself denied anything.
    denies: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rule {
    pub is_block: bool,
    /// `None` stands for any.
    pub major: Option<u32>,
    pub minor: Option<u32>,
    pub access: u8,
}

impl Policy {
    /// Applies `rules` in order, starting with everything denied. `None` if there are none.
    pub fn of(rules: &[LinuxDeviceCgroup]) -> Result<Option<Self>> {
        let mut policy = Self::default();
        for (index, rule) in rules.iter().enumerate() {
            let path = || format!("linux.resources.devices[{index}]");
            policy.add(rule).map_err(|error| {
                error.explain(format!("cannot apply {}", path())).with_kind(Kind::Setting(path()))
            })?;
        }
        Ok((!rules.is_empty()).then_some(policy))
    }

    fn add(&mut self, given: &LinuxDeviceCgroup) -> Result<()> {
        let (major, minor) = (number(given.major())?, number(given.minor())?);
        let access = access(given.access().as_deref().unwrap_or_default())?;
        self.denies |= !given.allow();
        let kinds: &[bool] = match given.typ().unwrap_or_default() {
            LinuxDeviceType::A if (major, minor, access) == (None, None, ANY_ACCESS) => {
                *self =
                    Self { allows_by_default: given.allow(), exceptions: Vec::new(), denies: !given.allow() };
                return Ok(());
            }
            LinuxDeviceType::A => &[false, true],
            LinuxDeviceType::B => &[true],
            LinuxDeviceType::C | LinuxDeviceType::U => &[false],
            LinuxDeviceType::P => fail!("its type must be a, b or c"),
        };
        for &is_block in kinds {
            let rule = Rule { is_block, major, minor, access };
            if given.allow() == self.allows_by_default {
                self.withdraw(rule)?;
            } else if let Some(same) = self.exceptions.iter_mut().find(|known| known.is_about_same(rule)) {
                same.access |= access;
            } else {
                self.exceptions.push(rule);
            }
        }
        Ok(())
    }

    fn withdraw(&mut self, rule: Rule) -> Result<()> {
        for known in self.exceptions.iter_mut().filter(|known| known.overlaps(rule)) {
            if !rule.spans(*known) {
                return Err(Error::new(format!("\"{rule}\" would undo only a part of \"{known}\""))
                    .with_remedy("cgroups cannot express that, so list the devices without a wildcard"));
            }
            // As in the kernel, a wide permission does not lift the denial of one device.
            if !self.allows_by_default || rule.is_about_same(*known) {
                known.access &= !rule.access;
            }
        }
        self.exceptions.retain(|known| known.access != 0);
        Ok(())
    }

    fn write_v1(&self, group: &Group) -> Result<()> {
        let (default, other) = if self.allows_by_default {
            ("devices.allow", "devices.deny")
        } else {
            ("devices.deny", "devices.allow")
        };
        match group.write(default, "a") {
            // Below a restricted group, this one already has all that it can get.
            Err(error) if self.allows_by_default && error.errno() == Some(Errno::PERM) => {}
            outcome => outcome?,
        }
        let mut file = group.open_to_write(other)?;
        self.exceptions.iter().try_for_each(|rule| {
            let written = file.write_all(rule.to_string().as_bytes());
            written.context(|| format!("cannot write \"{rule}\" to {group}/{other}"))
        })
    }
}

impl Groups {
    /// `reused` says that an earlier container's filter may still be attached.
    pub(super) fn restrict_devices(
        &self,
        policy: Option<&Policy>,
        reused: bool,
        warn: Warn<'_>,
    ) -> Result<()> {
        let Some(policy) = policy else { return Ok(()) };
        let outcome = match (self.member("devices"), self.v2()) {
            (Some(member), _) => policy.write_v1(&member.group),
            (None, Some(member)) => device_filter::attach(policy, &member.group, reused),
            (None, None) if policy.allows_by_default && policy.exceptions.is_empty() => Ok(()),
            (None, None) if self.rootless => Err(Errno::PERM).context(|| "no cgroup"),
            (None, None) => Err(Error::new("neither the devices controller nor cgroup v2 is mounted")),
        };
        match outcome {
            // Only the host's root may restrict devices, and only it can make one.
            Err(error) if self.rootless && matches!(error.errno(), Some(Errno::PERM | Errno::ACCESS)) => {
                if policy.denies {
                    warn(
                        "device rules need root, so the container can use any device in it that this user can",
                    );
                }
                Ok(())
            }
            outcome => outcome.context(|| "cannot apply linux.resources.devices"),
        }
    }
}

impl Rule {
    fn is_about_same(self, other: Self) -> bool {
        (self.is_block, self.major, self.minor) == (other.is_block, other.major, other.minor)
    }

    fn overlaps(self, other: Self) -> bool {
        let meet = |a: Option<u32>, b: Option<u32>| a.is_none() || b.is_none() || a == b;
        self.is_block == other.is_block
            && self.access & other.access != 0
            && meet(self.major, other.major)
            && meet(self.minor, other.minor)
    }

    fn spans(self, other: Self) -> bool {
        (self.major.is_none() || self.major == other.major)
            && (self.minor.is_none() || self.minor == other.minor)
    }

    pub fn letters(self) -> String {
        ACCESSES.iter().filter(|(_, bit)| self.access & bit != 0).map(|(letter, _)| letter).collect()
    }
}

impl Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |number: Option<u32>| number.map_or_else(|| "*".into(), |number| number.to_string());
        let kind = if self.is_block { 'b' } else { 'c' };
        write!(f, "{kind} {}:{} {}", number(self.major), number(self.minor), self.letters())
    }
}

/// Engines write -1 for any.
fn number(given: Option<i64>) -> Result<Option<u32>> {
    match given {
        None | Some(-1) => Ok(None),
        Some(number @ 0..=0x7fff_ffff) => Ok(Some(number as u32)),
        Some(number) => fail!("{number} is not a device number"),
    }
}

fn access(letters: &str) -> Result<u8> {
    if letters.is_empty() {
        return Ok(ANY_ACCESS);
    }
    letters.chars().try_fold(0, |all, letter| match ACCESSES.iter().find(|(known, _)| *known == letter) {
        Some((_, bit)) => Ok(all | bit),
        None => fail!("its access \"{letters}\" may hold only r, w and m"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Rules read as `+c 1:3 rw`, and the result as the default followed by its exceptions.
    fn reduce(rules: &[&str]) -> Result<String> {
        let parse = |text: &&str| {
            let words: Vec<_> = text[1..].split([' ', ':']).collect();
            let number = |word: &str| word.parse::<i64>().ok();
            serde_json::from_value(serde_json::json!({
                "allow": text.starts_with('+'), "type": words[0],
                "major": number(words[1]), "minor": number(words[2]), "access": words[3],
            }))
            .unwrap()
        };
        let policy = Policy::of(&rules.iter().map(parse).collect::<Vec<_>>())?.unwrap();
        let default = if policy.allows_by_default { "allow" } else { "deny" };
        Ok(policy.exceptions.iter().fold(default.into(), |text, rule| format!("{text}, {rule}")))
    }

    #[test]
    fn rules_apply_in_order() {
        for (rules, expected) in [
            (&["+c 1:3 r", "+c 1:3 w", "+b 8:-1 m"][..], "deny, c 1:3 rw, b 8:* m"),
            (&["+c 1:3 rwm", "-a *:* rwm", "+c 1:5 r"], "deny, c 1:5 r"),
            (&["+c 1:3 rw", "+c 1:5 w", "-c 1:* w"], "deny, c 1:3 r"),
            (&["+a *:* rwm", "-c 1:11 rwm", "+c *:* m", "+c 1:3 rwm"], "allow, c 1:11 rwm"),
            (&["+a *:* m"], "deny, c *:* m, b *:* m"),
        ] {
            assert_eq!(reduce(rules).unwrap(), expected);
        }
    }

    #[test]
    fn a_rule_that_would_have_no_effect_or_is_malformed_is_refused() {
        for rules in [&["+c 1:* rw", "-c 1:3 w"][..], &["+c 1:3 rx"], &["+c -2:3 r"], &["+p 1:3 r"]] {
            assert!(reduce(rules).is_err(), "{rules:?}");
        }
    }
}
