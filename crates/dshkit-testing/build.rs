//! Compiles the fake runtime's executable, since Cargo builds no binaries for a dependency.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=relay");
    let variable = |name| env::var_os(name).expect("Cargo sets this variable");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc
        .args(["relay/main.rs", "--edition=2024", "-Cstrip=symbols"])
        .arg("--target")
        .arg(variable("TARGET"))
        .arg("-o")
        .arg(PathBuf::from(variable("OUT_DIR")).join("relay"));
    if let Ok(linker) = env::var("RUSTC_LINKER") {
        rustc.arg(format!("-Clinker={linker}"));
    }
    let status = rustc.status().expect("rustc starts");
    assert!(status.success(), "the fake runtime did not compile");
}
