//! The fake runtime's executable. It does with its stdio what the test tells it to.

mod link;

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, process, thread};

const HOLD_PIPES: &str = "--hold-pipes";

fn main() -> io::Result<()> {
    let executable = env::current_exe()?;
    let address_file = executable.with_file_name(link::ADDRESS_FILE);
    match env::args().next_back().as_deref() {
        Some("--version") => return writeln!(io::stdout(), "0.0.0-fake"),
        Some(HOLD_PIPES) => {
            while address_file.exists() {
                thread::sleep(Duration::from_millis(50));
            }
            return Ok(());
        }
        _ => {}
    }

    let mut test = TcpStream::connect(fs::read_to_string(address_file)?)?;
    test.set_nodelay(true)?;
    test.write_all(&link::message(link::LAUNCHED, launch()?.as_bytes()))?;
    let (read_once, reads) = mpsc::channel();
    let writer = test.try_clone()?;
    thread::spawn(move || forward_stdin(reads, writer));

    let mut header = [0; 5];
    let mut payload = Vec::new();
    while test.read_exact(&mut header).is_ok() {
        let (tag, length) = link::header(header);
        payload.resize(length, 0);
        test.read_exact(&mut payload)?;
        // A client that has closed a pipe is no reason to exit: the test decides that.
        match tag {
            link::STDIN => drop(read_once.send(())),
            link::STDOUT => drop(io::stdout().write_all(&payload).and(io::stdout().flush())),
            link::STDERR => drop(io::stderr().write_all(&payload)),
            link::EXIT => process::exit(payload[0].into()),
            link::IGNORE_SIGTERM => ignore_sigterm(),
            link::SHARE_PIPES => drop(process::Command::new(&executable).arg(HOLD_PIPES).spawn()?),
            _ => return Err(io::ErrorKind::InvalidData.into()),
        }
    }
    Ok(())
}

fn launch() -> io::Result<String> {
    let mut fields = vec![
        process::id().to_string(),
        env::current_dir()?.display().to_string(),
        (env::args().len() - 1).to_string(),
    ];
    fields.extend(env::args().skip(1));
    let variables = env::vars_os();
    fields.extend(variables.map(|(name, value)| format!("{}={}", name.display(), value.display())));
    Ok(fields.join("\0"))
}

fn forward_stdin(reads: mpsc::Receiver<()>, mut test: TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    for () in reads {
        let length = io::stdin().read(&mut buffer)?;
        test.write_all(&link::message(link::STDIN, &buffer[..length]))?;
    }
    Ok(())
}

fn ignore_sigterm() {
    #[cfg(unix)]
    {
        unsafe extern "C" {
            fn signal(number: i32, handler: usize) -> usize;
        }
        const SIGTERM: i32 = 15;
        const SIG_IGN: usize = 1;
        // SAFETY: this installs no handler; both constants are the same on Linux and macOS.
        unsafe { signal(SIGTERM, SIG_IGN) };
    }
}
