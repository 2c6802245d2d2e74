//! Installing the runtime, when asked and on first use.

use std::path::PathBuf;

use dshkit::{Config, runtime};

use crate::error::Result;
use crate::{output, stop};

pub async fn execute() -> Result<()> {
    let installed = install().await?;
    let version = runtime::VERSION;
    output::note(&format!("The dsh runtime {version} is installed."));
    if runtime::find(&Config::default()).ok().as_ref() != Some(&installed) {
        output::warning("DSH_RUNTIME_BIN is set, so this copy is not used until you unset it");
    }
    output::data(format!("{}\n", installed.display()))
}

/// Installs the runtime, unless there is one or the user has named one.
pub async fn if_missing() -> Result<()> {
    match runtime::find(&Config::default()) {
        Err(dshkit::Error::RuntimeNotFound(_)) => install().await?,
        found => found?,
    };
    Ok(())
}

async fn install() -> Result<PathBuf> {
    let spinner = output::progress_bar("{spinner} {wide_msg} {elapsed}");
    let report = |step: runtime::InstallStep| {
        if spinner.is_hidden() {
            output::note(&step.to_string());
        } else {
            spinner.set_message(step.to_string());
            output::spin(&spinner);
        }
    };
    stop::stoppable(runtime::install_with_progress(report)).await
}
