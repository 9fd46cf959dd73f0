//! Checks that the log is as it was written.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use aio_sys::paths::if_exists;
use aio_sys::text::escaped;
use aio_sys::{Context, Result, fail};

use crate::chain::{self, HEAD, Head, Link};

/// A file's first record, and what it held.
type Numbered = (u64, io::Take<File>);

/// Returns how many records there are, and the newest hash.
pub fn verify(folder: &Path) -> Result<(u64, String)> {
    let cannot = || format!("cannot read the audit log in {}", escaped(folder));
    let (head, files) = snapshot(folder).context(cannot)?;
    let head = match head {
        None if files.is_empty() => Head::default(),
        None => fail!("{} is missing or damaged", escaped(&folder.join(HEAD))),
        Some(head) => head,
    };
    let (mut seq, mut hash) = (head.first - 1, (head.first == 1).then(|| Head::default().hash));
    for (first, file) in files.into_iter().filter(|(first, _)| *first >= head.first) {
        let (mut reader, mut line, mut number) = (BufReader::new(file), Vec::new(), 0);
        while reader.read_until(b'\n', &mut line).context(cannot)? > 0 {
            number += 1;
            let place = || format!("{}, line {number}", escaped(&chain::path_of(folder, first)));
            match Link::of(&line) {
                // Its writer was killed.
                None if seq >= head.seq && !line.ends_with(b"\n") => {}
                None => fail!("{}: the record has been altered", place()),
                Some(link) if link.seq != seq + 1 => {
                    fail!("{}: record {} is where {} should be", place(), link.seq, seq + 1)
                }
                Some(link) if hash.is_some_and(|hash| hash != link.prev) => {
                    fail!("{}: the record before it has been replaced", place())
                }
                Some(link) if link.lost_head => {
                    fail!("{}: {HEAD} had been removed, so records before this one may be missing", place())
                }
                Some(link) if link.seq == head.seq && link.hash != head.hash => {
                    fail!("{}: the record has been replaced", place())
                }
                Some(link) => (seq, hash) = (link.seq, Some(link.hash)),
            }
            line.clear();
        }
    }
    if seq < head.seq {
        fail!("the audit log in {} ends at record {seq} of {}", escaped(folder), head.seq);
    }
    Ok((seq + 1 - head.first, hash.unwrap_or_default()))
}

/// The head and the files as they are at one moment. Writers wait only for this.
fn snapshot(folder: &Path) -> io::Result<(Option<Head>, Vec<Numbered>)> {
    let lock = if_exists(File::open(folder.join(HEAD)))?;
    let head = lock.as_ref().map_or(Ok(None), |file| file.lock_shared().and_then(|()| Head::read(file)))?;
    let open = |first| {
        let file = File::open(chain::path_of(folder, first))?;
        file.metadata().map(|found| (first, file.take(found.len())))
    };
    Ok((head, chain::files(folder)?.into_iter().map(open).collect::<io::Result<_>>()?))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::Log;

    fn filled(records: u64, file_bytes: u64) -> (tempfile::TempDir, Log) {
        let folder = tempfile::tempdir().unwrap();
        let log = Log::in_folder(folder.path().into(), file_bytes).unwrap();
        (0..records).for_each(|number| log.write(&serde_json::json!({"n": number})).unwrap());
        (folder, log)
    }

    #[test]
    fn every_kind_of_edit_is_found_and_later_records_do_not_hide_it() {
        let edits: [fn(&mut Vec<String>); 7] = [
            |lines| lines[1] = lines[1].replace("\"n\":1", "\"n\":7"),
            |lines| lines[3] = lines[3].replace("\"n\":3", "\"n\": 3"),
            |lines| drop(lines.remove(0)),
            |lines| drop(lines.remove(2)),
            |lines| drop(lines.pop()),
            |lines| lines.swap(1, 2),
            |lines| lines.clear(),
        ];
        for edit in edits {
            let (folder, log) = filled(4, 1 << 20);
            assert_eq!(verify(folder.path()).unwrap().0, 4);
            let path = chain::path_of(folder.path(), 1);
            let mut lines =
                fs::read_to_string(&path).unwrap().split_inclusive('\n').map(Into::into).collect();
            edit(&mut lines);
            fs::write(&path, lines.concat()).unwrap();
            assert!(verify(folder.path()).is_err(), "{lines:?}");
            log.write(&serde_json::json!({"n": 9})).unwrap();
            assert!(verify(folder.path()).is_err(), "{lines:?}");
        }
    }

    #[test]
    fn the_chain_runs_through_rotation_and_a_missing_file_shows() {
        let (folder, log) = filled(128, 1);
        let more = || log.write(&serde_json::json!({"n": 0}));
        assert!(more().unwrap_err().to_string().contains("within a day"));
        for first in 1..=128 {
            let file = File::open(chain::path_of(folder.path(), first)).unwrap();
            file.set_modified(std::time::UNIX_EPOCH).unwrap();
        }
        more().unwrap();
        let files = chain::files(folder.path()).unwrap();
        assert_eq!((files.len(), verify(folder.path()).unwrap().0), (16, 16));
        fs::remove_file(chain::path_of(folder.path(), files[0])).unwrap();
        assert!(verify(folder.path()).is_err());
    }

    #[test]
    fn a_removed_head_stays_on_record_and_a_removed_log_starts_anew() {
        let (folder, log) = filled(2, 1 << 20);
        fs::remove_file(folder.path().join(HEAD)).unwrap();
        log.write(&serde_json::json!({"n": 2})).unwrap();
        assert!(verify(folder.path()).unwrap_err().to_string().contains("line 3: head had been removed"));
        fs::remove_dir_all(folder.path()).unwrap();
        log.write(&serde_json::json!({"n": 3})).unwrap();
        assert_eq!(verify(folder.path()).unwrap().0, 1);
    }

    #[test]
    fn a_head_with_impossible_numbers_is_damaged() {
        for (first, seq) in [(0, 0), (1, u64::MAX)] {
            let (folder, _) = filled(0, 1 << 20);
            let file = File::create(folder.path().join(HEAD)).unwrap();
            Head { first, seq, ..Head::default() }.write(&file).unwrap();
            File::create(chain::path_of(folder.path(), 1)).unwrap();
            assert!(verify(folder.path()).unwrap_err().to_string().contains("head is missing or damaged"));
        }
    }

    #[test]
    fn a_writer_that_was_killed_leaves_a_sound_log() {
        for cut in [0, 30] {
            let (folder, log) = filled(2, 1 << 20);
            let (head, path) = (folder.path().join(HEAD), chain::path_of(folder.path(), 1));
            let earlier = fs::read(&head).unwrap();
            log.write(&serde_json::json!({"n": 2})).unwrap();
            let text = fs::read(&path).unwrap();
            fs::write(&head, earlier).and_then(|()| fs::write(&path, &text[..text.len() - cut])).unwrap();
            let before = verify(folder.path()).unwrap().0;
            log.write(&serde_json::json!({"n": 3})).unwrap();
            assert_eq!((before, verify(folder.path()).unwrap().0), if cut == 0 { (3, 4) } else { (2, 3) });
        }
    }
}
