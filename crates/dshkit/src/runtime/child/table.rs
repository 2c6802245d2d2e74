//! The system's list of processes.

use std::time::{Duration, Instant};

#[cfg(target_os = "linux")]
pub(super) use procfs::{list, resident_bytes};
#[cfg(not(target_os = "linux"))]
pub(super) use ps::{list, resident_bytes};

pub(super) struct Process {
    pub(super) pid: u32,
    pub(super) parent: u32,
    pub(super) group: u32,
    pub(super) is_zombie: bool,
    /// When it started, to within [`CLOCK_STEP`]. `None` if that is too long ago to express.
    pub(super) started: Option<Instant>,
}

/// The precision of [`Process::started`].
pub(super) const CLOCK_STEP: Duration =
    Duration::from_millis(if cfg!(target_os = "linux") { 20 } else { 1500 });

#[cfg(target_os = "linux")]
mod procfs {
    use std::fs;

    use rustix::time::{ClockId, clock_gettime};

    use super::{Duration, Instant, Process};

    pub(in super::super) fn list() -> Vec<Process> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        (entries.filter_map(|entry| read(entry.file_name().to_str()?.parse().ok()?))).collect()
    }

    fn read(pid: u32) -> Option<Process> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name comes in brackets and may hold anything, brackets too.
        let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
        let ticks: f64 = fields.get(19)?.parse().ok()?;
        let since_boot = ticks / rustix::param::clock_ticks_per_second() as f64;
        let uptime = Duration::try_from(clock_gettime(ClockId::Boottime)).ok()?;
        let age = uptime.saturating_sub(Duration::from_secs_f64(since_boot));
        Some(Process {
            pid,
            parent: fields[1].parse().ok()?,
            group: fields[2].parse().ok()?,
            is_zombie: fields[0] == "Z",
            started: Instant::now().checked_sub(age),
        })
    }

    pub(in super::super) fn resident_bytes(pid: u32) -> Option<u64> {
        let pages = fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
        let resident: u64 = pages.split(' ').nth(1)?.parse().ok()?;
        Some(resident * rustix::param::page_size() as u64)
    }
}

#[cfg(any(test, not(target_os = "linux")))]
mod ps {
    use std::process::Command;

    use super::{Duration, Instant, Process};

    pub(in super::super) fn list() -> Vec<Process> {
        let table = run(&["-A", "-opid=", "-oppid=", "-opgid=", "-ostate=", "-oetime="]);
        table.lines().filter_map(parse).collect()
    }

    fn parse(line: &str) -> Option<Process> {
        let fields: Vec<_> = line.split_whitespace().collect();
        let &[pid, parent, group, state, elapsed] = fields.as_slice() else {
            return None;
        };
        // The form is [[days-]hours:]minutes:seconds.
        let parts = elapsed.rsplit([':', '-']).zip([1, 60, 3600, 86_400]);
        let seconds = parts.map(|(part, unit)| Some(part.parse::<u64>().ok()? * unit));
        Some(Process {
            pid: pid.parse().ok()?,
            parent: parent.parse().ok()?,
            group: group.parse().ok()?,
            is_zombie: state.starts_with('Z'),
            started: Instant::now().checked_sub(Duration::from_secs(seconds.sum::<Option<_>>()?)),
        })
    }

    pub(in super::super) fn resident_bytes(pid: u32) -> Option<u64> {
        let kibibytes: u64 = run(&["-orss=", "-p", &pid.to_string()])
            .trim()
            .parse()
            .ok()?;
        Some(kibibytes << 10)
    }

    fn run(args: &[&str]) -> String {
        let output = Command::new("/bin/ps").args(args).output();
        String::from_utf8_lossy(&output.map(|output| output.stdout).unwrap_or_default()).into()
    }

    #[test]
    fn reads_a_row_of_ps() {
        let zombie = parse("  71     1    70 Z+   01:02").unwrap();
        assert_eq!((zombie.pid, zombie.parent, zombie.group), (71, 1, 70));
        assert!(zombie.is_zombie);
        assert!(zombie.started.unwrap().elapsed() >= Duration::from_secs(62));
    }

    #[test]
    fn finds_this_process() {
        let me = list().into_iter().find(|row| row.pid == std::process::id());
        assert_eq!(me.unwrap().parent, std::os::unix::process::parent_id());
        assert!(resident_bytes(std::process::id()).unwrap() > 1 << 20);
    }
}
