//! The tables of gdb's `info os`. IDEs use the list of processes to choose one to attach to.

use nix::unistd::{Uid, User};
use protocol_ext::reply::xml_text;

use super::procfs::{self, Stat};

/// `None` for an unknown table. The empty name is the list of tables.
pub fn table(name: &str) -> Option<String> {
    let pids = || procfs::numbered_entries("/proc").unwrap_or_default().into_iter();
    let tids = |pid| procfs::numbered_entries(format!("/proc/{pid}/task")).unwrap_or_default();
    let (columns, rows): (&[&str], Vec<Vec<String>>) = match name {
        "" => {
            let tables = [
                ["processes", "Listing of all processes", "Processes"],
                ["threads", "Listing of all threads", "Threads"],
            ];
            (&["Type", "Description", "Title"], tables.map(|row| row.map(String::from).into()).into())
        }
        "processes" => {
            let row = |pid: i32| {
                let mut cores: Vec<_> =
                    tids(pid).into_iter().filter_map(|tid| procfs::stat(tid, Stat::Processor)).collect();
                cores.sort_unstable();
                cores.dedup();
                let cores: Vec<_> = cores.iter().map(u64::to_string).collect();
                Some(vec![pid.to_string(), owner(pid)?, command_line(pid)?, cores.join(",")])
            };
            (&["pid", "user", "command", "cores"], pids().filter_map(row).collect())
        }
        "threads" => {
            let row = |pid: i32, tid: i32| {
                Some(vec![
                    pid.to_string(),
                    procfs::thread_name(pid)?,
                    tid.to_string(),
                    procfs::stat(tid, Stat::Processor)?.to_string(),
                ])
            };
            (
                &["pid", "command", "tid", "core"],
                pids().flat_map(|pid| tids(pid).into_iter().filter_map(move |tid| row(pid, tid))).collect(),
            )
        }
        _ => return None,
    };
    let item = |row: &Vec<String>| {
        let cells = columns
            .iter()
            .zip(row)
            .map(|(column, cell)| format!("<column name=\"{column}\">{}</column>", xml_text(cell)));
        format!("<item>{}</item>", cells.collect::<String>())
    };
    Some(format!(
        "<osdata type=\"{}\">{}</osdata>",
        if name.is_empty() { "types" } else { name },
        rows.iter().map(item).collect::<String>()
    ))
}

fn owner(pid: i32) -> Option<String> {
    let uid: u32 = procfs::status(pid, "Uid")?.split_whitespace().next()?.parse().ok()?;
    Some(User::from_uid(Uid::from_raw(uid)).ok().flatten().map_or(uid.to_string(), |user| user.name))
}

fn command_line(pid: i32) -> Option<String> {
    let words = procfs::read_text(format!("/proc/{pid}/cmdline")).ok()?.replace('\0', " ");
    Some(if words.is_empty() { format!("[{}]", procfs::thread_name(pid)?) } else { words.trim_end().into() })
}
