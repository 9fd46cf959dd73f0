//! Matches names and paths against patterns with `*`, `?` and `**`.

pub fn matches(pattern: &str, text: &str) -> bool {
    sequence(pattern.chars(), text.chars(), |&c| c == '*', |&wanted, &c| wanted == '?' || wanted == c)
}

/// Whether `pattern` matches `path` or a folder that holds it.
pub fn covers(pattern: &str, path: &str) -> bool {
    let real = |name: &&str| !name.is_empty() && *name != ".";
    let pattern = pattern.split('/').filter(real).chain(["**"]);
    sequence(
        pattern,
        path.split('/').filter(real),
        |&name| name == "**",
        |wanted, name| matches(wanted, name),
    )
}

/// Only the last star is ever tried again, so the time is at most the product of the lengths.
fn sequence<T>(
    mut pattern: impl Iterator<Item = T> + Clone,
    mut items: impl Iterator<Item = T> + Clone,
    is_star: impl Fn(&T) -> bool,
    same: impl Fn(&T, &T) -> bool,
) -> bool {
    let mut retry = None;
    loop {
        let wanted = pattern.next();
        if wanted.as_ref().is_some_and(&is_star) {
            retry = Some((pattern.clone(), items.clone()));
            continue;
        }
        match (wanted, items.next()) {
            (None, None) => return true,
            (Some(wanted), Some(item)) if same(&wanted, &item) => continue,
            _ => {}
        }
        let Some((after_star, skipped)) = &mut retry else { return false };
        if skipped.next().is_none() {
            return false;
        }
        (pattern, items) = (after_star.clone(), skipped.clone());
    }
}
