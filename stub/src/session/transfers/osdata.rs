//! The tables of gdb's `info os`. IDEs use the list of processes to choose one to attach to.

use std::collections::BTreeSet;

use anyhow::Result;
use nix::unistd::{Group, User};
use serde::Serialize;

use crate::os::procfs;
use crate::xml;

type Row = Vec<String>;

struct Table {
    name: &'static str,
    subject: &'static str,
    /// The names are separated by commas. Users' scripts know these names from gdb's manual.
    columns: &'static str,
    rows: fn() -> Vec<Row>,
}

const TABLES: [Table; 8] = [
    Table { name: "files", subject: "file descriptors", columns: "pid,command,file descriptor,name", rows: files },
    Table {
        name: "msg",
        subject: "message queues",
        columns: "key,msqid,permissions,num used bytes,num messages,last msgsnd() command,last msgrcv() command,\
            user,group,creator user,creator group,last msgsnd() time,last msgrcv() time,last msgctl() time",
        rows: || ipc_objects("msg"),
    },
    Table { name: "processes", subject: "processes", columns: "pid,user,command,cores", rows: processes },
    Table {
        name: "procgroups",
        subject: "process groups",
        columns: "pgid,leader command,pid,command line",
        rows: groups,
    },
    Table {
        name: "semaphores",
        subject: "semaphores",
        columns: "key,semid,permissions,num semaphores,user,group,creator user,creator group,\
            last semop() time,last semctl() time",
        rows: || ipc_objects("sem"),
    },
    Table {
        name: "shm",
        subject: "shared-memory regions",
        columns: "key,shmid,permissions,size,creator command,last op. command,num attached,\
            user,group,creator user,creator group,last shmat() time,last shmdt() time,last shmctl() time",
        rows: || ipc_objects("shm"),
    },
    Table {
        name: "sockets",
        subject: "internet-domain sockets",
        columns: "local address,local port,remote address,remote port,state,user,family,protocol",
        rows: sockets,
    },
    Table { name: "threads", subject: "threads", columns: "pid,command,tid,core", rows: threads },
];

#[derive(Serialize)]
#[serde(rename = "osdata")]
struct Document<'a> {
    #[serde(rename = "@type")]
    name: &'a str,
    item: Vec<Item>,
}

#[derive(Serialize)]
struct Item {
    column: Vec<Cell>,
}

#[derive(Serialize)]
struct Cell {
    #[serde(rename = "@name")]
    column: &'static str,
    #[serde(rename = "$text")]
    text: String,
}

/// The empty name stands for the list of tables. An unknown table is an empty text, as in gdbserver.
pub fn table(name: &str) -> Result<String> {
    let (name, columns, rows) = match TABLES.iter().find(|table| table.name == name) {
        Some(table) => (name, table.columns, (table.rows)()),
        None if name.is_empty() => {
            let row = |table: &Table| {
                vec![table.name.into(), format!("Listing of all {}", table.subject), table.subject.into()]
            };
            ("types", "Type,Description,Title", TABLES.iter().map(row).collect())
        }
        None => return Ok(String::new()),
    };
    let cell = |(column, text): (&'static str, &String)| Cell { column, text: xml::writable(text) };
    let items = rows.iter().map(|row| Item { column: columns.split(',').zip(row).map(cell).collect() });
    xml::document(&Document { name, item: items.collect() })
}

/// A process can end at any moment, and is then left out of a table.
fn pids() -> impl Iterator<Item = i32> {
    procfs::pids().into_iter().flatten()
}

fn core_of(tid: i32) -> Option<i32> {
    procfs::stat(tid)?.processor
}

fn user(uid: u32) -> String {
    User::from_uid(uid.into()).ok().flatten().map_or(uid.to_string(), |user| user.name)
}

fn command_line(pid: i32) -> Option<String> {
    let words = procfs::command_line(pid);
    Some(if words.is_empty() { format!("[{}]", procfs::thread_name(pid)?) } else { words.trim_end().into() })
}

fn processes() -> Vec<Row> {
    let row = |pid: i32| {
        let cores: BTreeSet<i32> = procfs::tids(pid).into_iter().filter_map(core_of).collect();
        let uid = procfs::status(pid)?.ruid;
        Some(vec![
            pid.to_string(),
            user(uid),
            command_line(pid)?,
            cores.iter().map(i32::to_string).collect::<Vec<_>>().join(","),
        ])
    };
    pids().filter_map(row).collect()
}

fn groups() -> Vec<Row> {
    let members: BTreeSet<(i32, i32)> = pids().filter_map(|pid| Some((procfs::stat(pid)?.pgrp, pid))).collect();
    let row = |(group, pid): (i32, i32)| {
        Some(vec![group.to_string(), procfs::thread_name(group)?, pid.to_string(), command_line(pid)?])
    };
    members.into_iter().filter_map(row).collect()
}

fn threads() -> Vec<Row> {
    let row = |(pid, tid): (i32, i32)| {
        Some(vec![pid.to_string(), procfs::thread_name(pid)?, tid.to_string(), core_of(tid)?.to_string()])
    };
    pids().flat_map(|pid| procfs::tids(pid).into_iter().map(move |tid| (pid, tid))).filter_map(row).collect()
}

fn files() -> Vec<Row> {
    let rows_of = |pid: i32| {
        let command = procfs::thread_name(pid).unwrap_or_default();
        procfs::descriptors(pid).into_iter().map(move |(descriptor, name)| {
            vec![pid.to_string(), command.clone(), descriptor.to_string(), name.display().to_string()]
        })
    };
    pids().flat_map(rows_of).collect()
}

fn sockets() -> Vec<Row> {
    const STATES: &str =
        "UNKNOWN ESTABLISHED SYN_SENT SYN_RECV FIN_WAIT1 FIN_WAIT2 TIME_WAIT CLOSE CLOSE_WAIT LAST_ACK LISTEN CLOSING";
    let all = [(procfs::tcp_sockets(), "STREAM"), (procfs::udp_sockets(), "DGRAM")].into_iter();
    let all = all.flat_map(|(sockets, kind)| sockets.into_iter().map(move |socket| (socket, kind)));
    all.map(|(socket, kind)| {
        let ends =
            [socket.local, socket.remote].into_iter().flat_map(|end| [end.ip().to_string(), end.port().to_string()]);
        let state = STATES.split(' ').nth(socket.state.into()).unwrap_or("UNKNOWN");
        let family = if socket.local.is_ipv6() { "INET6" } else { "INET" };
        ends.chain([state.into(), user(socket.uid), family.into(), kind.into()]).collect()
    })
    .collect()
}

/// The kernel's columns are in the order that gdb shows, and their names say which are ids and times.
fn ipc_objects(kind: &str) -> Vec<Row> {
    let text = procfs::read_text(format!("/proc/sysvipc/{kind}")).unwrap_or_default();
    let cell = |(heading, value): (&str, &str)| match (heading, value.parse::<u32>()) {
        ("uid" | "cuid", Ok(uid)) => user(uid),
        ("gid" | "cgid", Ok(gid)) => {
            Group::from_gid(gid.into()).ok().flatten().map_or(value.into(), |group| group.name)
        }
        (_, Ok(pid)) if heading.ends_with("pid") => procfs::thread_name(pid as i32).unwrap_or(value.into()),
        (_, Ok(0)) if heading.ends_with("time") => String::new(),
        (_, Ok(seconds)) if heading.ends_with("time") => format!("@{seconds}"),
        _ => value.into(),
    };
    let headings = text.lines().next().unwrap_or_default().split_whitespace();
    text.lines().skip(1).map(|line| headings.clone().zip(line.split_whitespace()).map(cell).collect()).collect()
}
