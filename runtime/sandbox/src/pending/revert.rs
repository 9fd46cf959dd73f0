//! Making the layers give way to the host at chosen paths.

use std::io;
use std::path::Path;

use super::files::is_dir;
use super::layer::is_whiteout;
use super::part::Part;
use super::places::down_to;

impl Part {
    /// Drops the record of `path`, and lets the host's version show. A folder that still has records below
    /// it stays, with the host's mode. The stack must be one layer, which no sandbox has mounted.
    pub fn revert(&mut self, path: &Path) -> io::Result<()> {
        let old = self.host.stat(path)?;
        let Some(layer) = self.stack.layers.first() else {
            self.records.remove(path);
            return Ok(());
        };
        let stays = self.records_below(path).next().is_some();
        let parent = path.parent().unwrap_or(path);
        if old.is_some() && !self.stack.shows_host_in(parent)? && !self.open_up(parent)? {
            // The sandbox has a file where one of the parents was, and that is still pending.
            return Ok(());
        }
        match (self.stack.get(parent)?.node().is_some_and(|node| is_dir(&node.stat)), old) {
            (false, _) => {}
            (true, _) if !stays => layer.remove(path)?,
            (true, Some(old)) if is_dir(&old) && layer.stat(path)?.as_ref().is_some_and(is_dir) => {
                layer.set_attributes(path, &old)?
            }
            _ => {}
        }
        if !stays {
            self.records.remove(path);
            self.stack.forget_folder(path);
        }
        Ok(())
    }

    /// Makes `folder` and its parents hide the host's entries one by one, and not wholesale. Returns false
    /// if the layer has a file in the way.
    fn open_up(&self, folder: &Path) -> io::Result<bool> {
        let layer = &self.stack.layers[0];
        for folder in down_to(folder) {
            match (layer.stat(folder)?, self.host.stat(folder)?) {
                (Some(stat), Some(like)) if is_whiteout(&stat) => layer.replace_whiteout(folder, &like)?,
                (Some(stat), _) if is_dir(&stat) => {}
                _ => return Ok(false),
            }
            if !layer.is_opaque(folder)? {
                continue;
            }
            for child in self.host.children(folder)? {
                match layer.stat(&child)? {
                    None => layer.add_whiteout(&child)?,
                    Some(stat) if is_dir(&stat) => layer.set_opaque(&child, true)?,
                    Some(_) => {}
                }
            }
            layer.set_opaque(folder, false)?;
            self.stack.forget();
        }
        Ok(true)
    }
}
